"""Store the masks that readers submit from stock Slicer. Unlike uploads, they do not expire."""

import json
import re
import secrets
import shutil
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import platformdirs

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.filesystem import write_atomically
from srrl_app.scan.sources import FileSource
from srrl_app.scan.volumes.scan import detect_volume_format

FORMAT_VERSION = 1
_SUFFIX_PATTERN = re.compile(r"\.(nii|nii\.gz|seg\.nrrd|nrrd|mha)$", re.IGNORECASE)


def save_label(directory: Path | None, mask: Path | None, **metadata: Any) -> str:
    """Write to a new subdirectory, so that no label is overwritten, and return its name."""
    suffix = _SUFFIX_PATTERN.search(mask.name) if mask and mask.is_file() else None
    if mask is None or suffix is None or detect_volume_format(FileSource.from_path(mask)) is None:
        message = "Send one NIfTI, NRRD or MHA mask in the form field 'label'."
        raise SrrlError(ErrorCode.BAD_LABEL, message)
    directory = directory or platformdirs.user_data_path("srrl") / "labels"
    label_id = f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{secrets.token_hex(4)}"
    record = json.dumps({"format_version": FORMAT_VERSION} | metadata, indent=1)
    try:
        with write_atomically(directory / label_id) as temporary_path:
            temporary_path.mkdir(mode=0o700)
            shutil.copyfile(mask, temporary_path / f"label{suffix[0].lower()}")
            (temporary_path / "label.json").write_text(record)
    except OSError as error:
        message = f"The label was not saved: {error.strerror}. Check the server's --labels option."
        raise SrrlError(ErrorCode.LABEL_NOT_SAVED, message) from None
    return label_id
