"""The progress bar of every long-running command."""

import threading

from tqdm import tqdm


class ProgressBar(tqdm):  # type: ignore[misc]
    """tqdm with a thread lock.

    Its default lock is a named semaphore, which starts multiprocessing's resource tracker: an
    extra process that prints a leak warning when the command is killed.
    """


ProgressBar.set_lock(threading.RLock())
