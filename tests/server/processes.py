"""Start and stop real servers on loopback, for tests and benchmarks."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx2

START_TIMEOUT_SECONDS = 180


@dataclass
class Server:
    url: str
    process: subprocess.Popen
    log_path: Path

    @property
    def log(self):
        return self.log_path.read_text()


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, timeout_seconds=60, interval_seconds=0.05):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"the condition was false for {timeout_seconds} s"
        time.sleep(interval_seconds)


@contextmanager
def run_server_process(command, port, log_path, env=None, scheme="http"):
    """Run `command` until the block ends. The block starts once `port` responds over HTTP."""
    # No test may read or write the user's own saved reads.
    env = {"SRRL_DATA_DIR": log_path.with_name(f"data-{port}"), **(env or {})}
    with log_path.open("w") as log:
        process = subprocess.Popen(
            [str(argument) for argument in command],
            stdout=log,
            stderr=subprocess.STDOUT,
            env={**os.environ, **{name: str(value) for name, value in env.items()}},
        )
    server = Server(f"{scheme}://127.0.0.1:{port}", process, log_path)

    def is_responding():
        assert process.poll() is None, f"the server exited during start-up:\n{server.log}"
        try:
            httpx2.get(f"{server.url}/health", verify=False, timeout=START_TIMEOUT_SECONDS)
        except httpx2.TransportError:
            return False
        return True

    try:
        wait_until(is_responding, START_TIMEOUT_SECONDS)
        yield server
    finally:
        process.terminate()
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def run_srrl_server(log_directory, *options, env=None):
    """`srrl serve OPTIONS` on a free port, with its log in `log_directory`."""
    port = find_free_port()
    command = [sys.executable, "-m", "srrl_app", "serve", "--port", port, *options]
    scheme = "https" if "--tls-cert" in options else "http"
    return run_server_process(command, port, log_directory / f"srrl-{port}.log", env, scheme)
