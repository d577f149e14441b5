"""The output of a training run: the bundle, and a sibling directory for files with person IDs."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

from srrl_app.cohort.scoring import FOLDS_DIRECTORY
from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.filesystem import require_replaceable
from srrl_app.model.bundle import load_bundle


@dataclass(frozen=True)
class Destination:
    directory: Path  # of the bundle, with symbolic links resolved
    overwrite: bool

    @property
    def private_directory(self) -> Path:
        return self.directory.with_name(f"{self.directory.name}.training")

    def publish_bundle(self, staged_directory: Path) -> None:
        """Move a complete bundle to `directory`, and an existing one next to `staged_directory`."""
        self.require_writable()  # again, because training can take hours
        replaced_directory = staged_directory.with_name("replaced")
        shutil.rmtree(replaced_directory, ignore_errors=True)
        if self.directory.exists():
            self.directory.rename(replaced_directory)
        staged_directory.rename(self.directory)

    def require_writable(self) -> None:
        """Accept a missing or empty `directory` or, with `overwrite`, one with only a bundle."""
        path = self.directory
        if path.is_mount():  # the final rename would fail, after all the training
            message = f"{path} is a mount point. Choose a subdirectory, such as {path / 'model'}."
            raise SrrlError(ErrorCode.EXISTS, message, is_mount_point=True)
        if not path.exists() or (path.is_dir() and not any(path.iterdir())):
            return
        require_replaceable(path, ErrorCode.EXISTS, "a valid bundle", _is_valid_bundle)
        if not self.overwrite:
            message = f"{path} already contains a bundle. Choose another --out, or replace it."
            raise SrrlError(ErrorCode.EXISTS, message, parameter="overwrite")
        checksums_path = path / "checksums.json"
        expected = {checksums_path.name, FOLDS_DIRECTORY, *json.loads(checksums_path.read_bytes())}
        if extra_files := sorted({entry.name for entry in path.iterdir()} - expected):
            message = f"Replacing {path} would delete {', '.join(extra_files)}. Move them first."
            raise SrrlError(ErrorCode.EXISTS, message, extra_files=extra_files)


def _is_valid_bundle(path: Path) -> bool:
    try:
        load_bundle(path)
    except SrrlError:
        return False
    return True
