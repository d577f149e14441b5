"""WADO-RS over the files of one series: metadata, frames and instances."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.encaps import get_frame
from pydicom.pixels.utils import pixel_array

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.scan.dicom.header_parser import EXPLICIT_LITTLE_ENDIAN, DicomFile, parse_dicom_file
from srrl_app.scan.dicom.pixels import decode_frame, get_transfer_syntax
from srrl_app.scan.dicom.series import is_ct_image
from srrl_app.scan.sources import FileSource


class SeriesFiles:
    def __init__(self, paths: Iterable[str]) -> None:
        files = (parse_dicom_file(FileSource.from_path(Path(path))) for path in paths)
        # Keyed by UID, so that a duplicate file is not shown as a second slice.
        self._files = {file.tags.get("SOPInstanceUID"): file for file in files if file}

    def iter_metadata(self) -> Iterator[str]:
        """Yield each instance's DICOM JSON. Slices share most elements, so those are cached."""
        cache: dict[Any, str] = {}
        for file in self._files.values():
            header = _read_dataset(file, stop_before_pixels=True)
            members = []
            for element in header.values():
                if element.tag.is_private:
                    continue
                key = (element.tag, element.value) if element.is_raw else object()
                if key not in cache:
                    cache[key] = _encode_element(header, element.tag)
                members.append(cache[key])
            yield "{" + ",".join(filter(None, members)) + "}"

    def read_instance(self, instance_uid: str) -> tuple[bytes, str]:
        """Return the unmodified file and its transfer syntax."""
        file = self._get_file(instance_uid)
        with file.source.open() as stream:
            return stream.read(), get_transfer_syntax(file.tags)

    def read_frame(self, instance_uid: str, number: int) -> tuple[bytes, str]:
        """Return the pixel data of frame `number` (1-based) and its transfer syntax."""
        file, index = self._get_file(instance_uid), number - 1
        frame_count = int(file.tags.get("NumberOfFrames", 1))
        if not file.pixel_spans or not 0 <= index < frame_count:
            raise SrrlError(ErrorCode.UNKNOWN_IMAGE, f"The instance has no frame {number}.")
        if is_ct_image(file.tags):
            # The decoder that scoring uses, so that the displayed and the scored pixels are equal.
            values = decode_frame(file, index)
        elif file.is_encapsulated:
            content = get_frame(_read_dataset(file).PixelData, index, number_of_frames=frame_count)
            return content, get_transfer_syntax(file.tags)
        else:
            dataset = _read_dataset(file)
            values = pixel_array(dataset, index=index, raw=True)
            if dataset.BitsAllocated == 1:
                values = np.packbits(values, bitorder="little")
            elif dataset.get("PlanarConfiguration") == 1:
                values = np.moveaxis(values, -1, 0)
        return values.astype(values.dtype.newbyteorder("<")).tobytes(), EXPLICIT_LITTLE_ENDIAN

    def _get_file(self, instance_uid: str) -> DicomFile:
        if instance_uid not in self._files:
            raise SrrlError(ErrorCode.UNKNOWN_IMAGE, "The series has no such instance.")
        return self._files[instance_uid]


def _read_dataset(file: DicomFile, stop_before_pixels: bool = False) -> pydicom.Dataset:
    with file.source.open() as stream:
        return pydicom.dcmread(stream, stop_before_pixels=stop_before_pixels, force=True)


def _encode_element(header: pydicom.Dataset, tag: int) -> str:
    # Scanners write values that violate their VR. Omit the element instead of failing the series.
    with suppress(Exception):
        return f'"{tag:08X}":{json.dumps(header[tag].to_json_dict(None, 0), allow_nan=False)}'
    return ""
