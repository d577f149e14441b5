"""Run the server as a process: its socket, TLS and signals."""

import gc
import signal
import socket
import ssl
import sys
from collections.abc import Callable
from dataclasses import replace

import uvicorn

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.server.app import create_app
from srrl_app.server.logs import configure_logging, logger
from srrl_app.server.settings import Settings, is_loopback

_SHUTDOWN_TIMEOUT_SECONDS = 60
# By default, the event loop waits 5 ms for each busy thread, several times in a request.
_THREAD_SWITCH_SECONDS = 0.0005
_BANNER = "Serving on {0} (API: {0}/docs). Ctrl+C stops it."


def run_server(settings: Settings, format_banner: Callable[[str], str] = _BANNER.format) -> None:
    """Serve until SIGTERM or Ctrl+C, and print `format_banner(url)` once listening."""
    if settings.tls_cert:
        try:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
        except OSError as error:
            message = f"Cannot use --tls-cert and --tls-key: {error}. Give a matching pair in PEM."
            raise SrrlError(ErrorCode.BAD_TLS, message) from None
    with _bind_socket(settings.host, settings.port) as listener:
        settings = replace(settings, port=listener.getsockname()[1])  # resolves port 0
        config = uvicorn.Config(
            create_app(settings),
            log_config=None,
            access_log=False,
            server_header=False,
            ws="none",
            lifespan="on",
            ssl_certfile=settings.tls_cert,
            ssl_keyfile=settings.tls_key,
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
        )
        configure_logging()
        if not settings.tls_cert and not is_loopback(settings.host):
            logger.warning("Without --tls-cert, the token and the scans are sent unencrypted.")
        sys.setswitchinterval(_THREAD_SWITCH_SECONDS)
        # uvicorn raises the signal again after shutdown, which would give a nonzero exit status.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        _Server(config, format_banner(settings.url)).run([listener])


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, banner: str) -> None:
        super().__init__(config)
        self._banner = banner

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        if self.started:
            gc.freeze()  # a full collection over the libraries' objects would stall every request
            print(self._banner, flush=True)


def _bind_socket(host: str, port: int) -> socket.socket:
    """Bind without listening, so that a port in use fails before the model loads."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    # asyncio disables Nagle's algorithm, a 40 ms delay, only if the protocol is explicit.
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, sys.platform != "win32")
        listener.bind((host, port))
    except (OSError, OverflowError) as error:
        listener.close()
        message = f"Cannot listen on {host} port {port}: {error}. Choose another --port or --host."
        raise SrrlError(ErrorCode.CANNOT_LISTEN, message, host=host, port=port) from None
    return listener
