"""Encode a multipart body without copying its parts into one buffer."""

import secrets
from collections.abc import Iterable, Mapping

from srrl_app.protocol.nrrd import Chunk


def encode_multipart(
    media_type: str, parts: Iterable[tuple[Mapping[str, str], Iterable[Chunk]]]
) -> tuple[str, list[Chunk]]:
    """Return the Content-Type and the body. Each part is its headers and its content."""
    boundary = secrets.token_hex(16)
    body: list[Chunk] = []
    for headers, content in parts:
        header_lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        body += [f"--{boundary}\r\n{header_lines}\r\n".encode(), *content, b"\r\n"]
    return f"{media_type}; boundary={boundary}", [*body, f"--{boundary}--\r\n".encode()]
