"""Run the DICOM listener in a child process, so that receiving never holds the server's GIL."""

import gc
import multiprocessing
import os
import signal
import socket
import threading
from multiprocessing.process import BaseProcess
from pathlib import Path

import filelock
lazy from pynetdicom import _config

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.receiver.settings import DicomSettings
from srrl_app.receiver.storage import InstanceStore
from srrl_app.server.logs import configure_logging, logger
lazy from srrl_app.receiver.listener import Listener

_NICENESS = 5  # a reader's click goes first
_RESTART_DELAY_SECONDS = 2


class ListenerProcess:
    """The server owns the socket, so senders wait in its backlog while the child starts."""

    def __init__(self, settings: DicomSettings, store: InstanceStore) -> None:
        """Invalid settings, a port in use and an unusable directory raise here."""
        self._settings, self._store = settings, store
        self._stopping, self._process_lock = threading.Event(), threading.Lock()
        self._process: BaseProcess | None = None
        settings.create_listener_context()
        self._directory_lock = _lock_directory(store.directory)
        try:
            store.recover_transfers()
            self._socket = _create_socket(settings.host, settings.port or 0)
        except SrrlError:
            self._directory_lock.release()
            raise
        self.port: int = self._socket.getsockname()[1]

    def start(self) -> None:
        threading.Thread(target=self._supervise_process, daemon=True).start()

    def stop(self) -> None:
        """Each confirmed instance is on disk, so the child has nothing to finish."""
        with self._process_lock:
            self._stopping.set()
            if self._process:
                self._process.kill()
                self._process.join()
        self._socket.close()
        self._directory_lock.release()

    def _supervise_process(self) -> None:
        arguments = self._socket, self._settings, self._store.directory.parent
        while True:
            with self._process_lock:
                if self._stopping.is_set():
                    return
                process = self._process = multiprocessing.get_context("spawn").Process(
                    target=_run_listener, args=arguments, name="dicom-listener", daemon=True
                )
                process.start()
            process.join()
            if self._stopping.wait(_RESTART_DELAY_SECONDS):
                return
            logger.error("The DICOM listener exited with %s, and is restarted.", process.exitcode)
            try:
                self._store.recover_transfers()
            except SrrlError as error:
                logger.error("%s", error)


def _lock_directory(directory: Path) -> filelock.BaseFileLock:
    try:
        directory.mkdir(0o700, parents=True, exist_ok=True)
        lock = filelock.FileLock(directory / ".lock", mode=0o600, thread_local=False)
        lock.acquire(blocking=False)
    except OSError as error:
        cause = "another server receives into it" if isinstance(error, TimeoutError) else error
        message = f"Cannot use {directory}: {cause}. Choose another --data-dir."
        raise SrrlError(ErrorCode.BAD_DATA_DIRECTORY, message) from None
    return lock


def _create_socket(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        cause = f"Cannot listen on {host} port {port}: {error.strerror}"
        message = f"{cause}. Choose another --dicom-port or --dicom-host."
        raise SrrlError(ErrorCode.CANNOT_LISTEN, message, host=host, port=port) from None


def _run_listener(bound: socket.socket, settings: DicomSettings, data_directory: Path) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl+C reaches the whole process group
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    configure_logging()
    _config.LOG_HANDLER_LEVEL = "none"  # formatting each PDU is slow
    store = InstanceStore(data_directory, round(settings.quota_gb * 1e9))
    listener = Listener(bound, settings, store)
    gc.freeze()
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
    listener.serve_forever()


def _exit_with_parent() -> None:
    """After `kill -9` of the server, release the port for the next one."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(0)
