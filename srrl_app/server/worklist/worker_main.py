"""The worker process. It reads pickled tasks from stdin, and writes each outcome to stdout."""

import ctypes
import os
import pickle
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.server.logs import configure_logging, log_exception

# NumPy starts threads on import, and on Linux those inherit the priority of that moment.
lazy from srrl_app.server.worklist.searcher import Searcher

_PR_SET_PDEATHSIG = 1
_MAX_NICENESS = 19


def run_worker() -> None:
    output = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # a library's `print` must not corrupt the replies
    _configure_process()
    configure_logging()
    pickle.dump(None, output)  # the server may now suspend this process
    messages = SimpleQueue[Any]()
    threading.Thread(target=_read_messages, args=(messages,), daemon=True).start()
    settings, load_scorer = messages.get()
    searcher = None
    while True:
        task = messages.get()
        try:
            searcher = searcher or Searcher(settings, load_scorer())
            reply: object = searcher.run_task(task)
        except SrrlError as error:
            reply = error.copy_with()
        except Exception as error:
            log_exception("searching", error)
            message = f"Internal error ({type(error).__name__}). See the server's log."
            reply = SrrlError(ErrorCode.INTERNAL_ERROR, message)
        pickle.dump(reply, output)


def _configure_process() -> None:
    if sys.platform != "win32":
        os.nice(_MAX_NICENESS)
    if sys.platform == "linux":
        # A suspended process cannot notice that stdin has closed.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        with suppress(OSError):  # when memory runs out, the kernel kills this and not the server
            Path("/proc/self/oom_score_adj").write_text("1000")


def _read_messages(messages: SimpleQueue[Any]) -> None:
    """Exit when stdin closes, as it does when the server dies, also during a search."""
    try:
        while True:
            messages.put(pickle.load(sys.stdin.buffer))
    except EOFError:
        pass
    except Exception as error:
        log_exception("reading a task", error)
    finally:
        os._exit(1)


if __name__ == "__main__":
    run_worker()
