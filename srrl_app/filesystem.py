"""Atomic writes, and checks of input and output paths."""

import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from srrl_app.errors import ErrorCode, SrrlError


@contextmanager
def write_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary sibling of `target`, and rename it to `target` if the block succeeds.

    The path has the suffix of `target`, since libraries select the format by it. The block may
    create a file or a directory; a directory replaces only a missing or empty one.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = target.with_name(f".{uuid.uuid4().hex[:8]}.{target.name}")
    try:
        yield temporary_path
        temporary_path.replace(target)
    finally:
        if temporary_path.is_dir():
            shutil.rmtree(temporary_path)
        temporary_path.unlink(missing_ok=True)


def require_accessible(path: Path) -> None:
    """Raise the `PermissionError` that `is_file()` and `is_dir()` report as a missing path."""
    with suppress(FileNotFoundError, NotADirectoryError, ValueError):
        path.stat()


def require_replaceable(
    path: Path,
    code: ErrorCode,
    expected: str | None = None,
    is_expected: Callable[[Path], bool] = lambda _: False,
) -> None:
    """Raise if `path` exists, unless `is_expected(path)` identifies it as the `expected` output."""
    if path.exists() and not is_expected(path):
        cause = f"exists and is not {expected}" if expected else "already exists"
        message = f"{path} {cause}. Choose another --out, or remove it."
        raise SrrlError(code, message, path=str(path))
