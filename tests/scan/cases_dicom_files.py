"""DICOM series with unusual stored values, encodings or containers."""

import zipfile

import imagecodecs
import numpy as np
from pydicom import dcmwrite, encaps, uid

from tests.scan.builders import (
    compress_dataset,
    copy_instance,
    create_clean_volume,
    create_dicom_slices,
    rewrite_file,
    set_pixels,
    truncate_to_half,
    write_dicom,
    write_nifti,
    write_zip,
)
from tests.scan.cases import register_equivalent, register_error

CLEAN = create_clean_volume()


def create_slices_from_values(values, **tags):
    return create_dicom_slices(CLEAN.replace_values(values), **tags)


def create_compressed_slices(syntax):
    slices = create_dicom_slices()
    for dataset in slices:
        compress_dataset(dataset, syntax)
    return slices


@register_equivalent()
def write_per_slice_rescale(directory):
    slices = create_dicom_slices()
    for k, dataset in enumerate(slices):
        slope, intercept = (0.5, -1000) if k % 2 else (1, -1024)
        dataset.RescaleSlope, dataset.RescaleIntercept = slope, intercept
        set_pixels(dataset, ((CLEAN.hu[k] - intercept) / slope).astype(np.uint16))
    return write_dicom(directory, slices)


@register_equivalent(untagged=(-2048, None), tagged=(-2000, -2000), minimum=(-3024, None))
def write_corner_padding(directory, variant):
    padding, tag = variant
    values = np.where(CLEAN.hu == -1000, np.int16(padding), CLEAN.hu)
    slices = create_slices_from_values(values)
    for dataset in slices if tag else []:
        dataset.add_new("PixelPaddingValue", "SS", tag)
    return write_dicom(directory, slices)


@register_equivalent()
def write_unsigned_with_intercept(directory):
    return write_dicom(
        directory, create_slices_from_values((CLEAN.hu + 1024).astype("u2"), RescaleIntercept=-1024)
    )


@register_equivalent()
def write_signed_12_bit_with_high_bits_set(directory):
    slices = create_dicom_slices()
    for dataset, values in zip(slices, CLEAN.hu, strict=True):
        set_pixels(dataset, values & 0x0FFF | 0x5000, bits_stored=12)
    return write_dicom(directory, slices)


@register_error("not_hu", {"cause": "intercept_omitted", "min_value": 24, "max_value": 1064})
def write_omitted_intercept(directory):
    return write_dicom(directory, create_slices_from_values(CLEAN.hu + 1024))


@register_error("not_hu", {"cause": "intercept_repeated"})
def write_repeated_intercept(directory):
    return write_dicom(directory, create_dicom_slices(RescaleIntercept=-1024))


@register_equivalent(
    rle=uid.RLELossless, jpeg_ls=uid.JPEGLSLossless, jpeg_2000=uid.JPEG2000Lossless
)
def write_lossless(directory, syntax):
    return write_dicom(directory, create_compressed_slices(syntax))


@register_equivalent(jpeg_ls=uid.JPEGLSLossless, jpeg_2000=uid.JPEG2000Lossless)
def write_lossless_signed_12_bit(directory, syntax):
    slices = create_dicom_slices()
    for dataset, values in zip(slices, CLEAN.hu, strict=True):
        set_pixels(dataset, values, bits_stored=12)
        compress_dataset(dataset, syntax)
    return write_dicom(directory, slices)


def compress_as_lossless_jpeg(dataset):
    """pydicom has no encoder for it."""
    stream = imagecodecs.jpeg8_encode(
        dataset.pixel_array.view("u2"), lossless=True, bitspersample=16
    )
    dataset.add_new("PixelData", "OB", encaps.encapsulate([bytes(stream)]))
    dataset.file_meta.TransferSyntaxUID = uid.JPEGLossless
    return dataset


@register_equivalent()
def write_lossless_jpeg(directory):
    return write_dicom(
        directory, [compress_as_lossless_jpeg(dataset) for dataset in create_dicom_slices()]
    )


@register_equivalent()
def write_high_throughput_jpeg_2000(directory):
    slices = create_dicom_slices()
    for dataset in slices:
        stream = imagecodecs.htj2k_encode(dataset.pixel_array, reversible=True)
        dataset.add_new("PixelData", "OB", encaps.encapsulate([bytes(stream)]))
        dataset.file_meta.TransferSyntaxUID = uid.HTJ2KLossless
    return write_dicom(directory, slices)


@register_error("damaged_file", {"file": "018.dcm"}, first=4, second=8)
def write_rle_with_invalid_offset(directory, offset):
    slices = create_compressed_slices(uid.RLELossless)
    stream = bytearray(encaps.get_frame(slices[18].PixelData, 0))
    stream[offset + 3] = 0x7F
    slices[18].PixelData = encaps.encapsulate([bytes(stream)])
    return write_dicom(directory, slices)


@register_equivalent()
def write_fragmented_frames(directory):
    slices = create_compressed_slices(uid.JPEGLSLossless)
    for dataset in slices:
        dataset.PixelData = encaps.encapsulate([encaps.get_frame(dataset.PixelData, 0)], 3)
    return write_dicom(directory, slices)


@register_equivalent(resampled=True, note="lossy compression")
def write_lossy(directory):
    slices = create_slices_from_values((CLEAN.hu + 1024).astype("u2"), RescaleIntercept=-1024)
    for dataset in slices:
        compress_dataset(dataset, uid.JPEGLSNearLossless, max_error=2)
    return write_dicom(directory, slices)


@register_error("unsupported_syntax", {"transfer_syntax": uid.MPEG2MPML})
def write_unsupported_syntax(directory):
    slices = create_compressed_slices(uid.JPEGLSLossless)
    for dataset in slices:
        dataset.file_meta.TransferSyntaxUID = uid.MPEG2MPML
    return write_dicom(directory, slices)


@register_equivalent(
    implicit=uid.ImplicitVRLittleEndian, deflated=uid.DeflatedExplicitVRLittleEndian
)
def write_native_syntax(directory, syntax):
    slices = create_dicom_slices()
    for dataset in slices:
        dataset.file_meta.TransferSyntaxUID = syntax
    return write_dicom(directory, slices)


@register_equivalent()
def write_big_endian(directory):
    for k, dataset in enumerate(create_slices_from_values(CLEAN.hu.astype(">i2"))):
        dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRBigEndian
        dcmwrite(directory / f"{k}.dcm", dataset, enforce_file_format=True)
    return directory


@register_equivalent()
def write_without_preamble(directory):
    for k, dataset in enumerate(create_dicom_slices()):
        del dataset.file_meta
        dcmwrite(directory / f"IM{k:04}", dataset, implicit_vr=True)
    return directory


@register_equivalent()
def write_icon_and_large_private_block(directory):
    slices = create_dicom_slices()
    icon = copy_instance(slices[0], ImagePositionPatient=[0, 0, 0])
    icon.is_undefined_length_sequence_item = True
    set_pixels(icon, np.zeros((8, 8), np.uint8))
    for dataset in slices:
        dataset.private_block(0x0019, "VENDOR", create=True).add_new(1, "OB", bytes(7300))
        dataset.IconImageSequence = [icon]
        dataset["IconImageSequence"].is_undefined_length = True
    return write_dicom(directory, slices)


@register_equivalent()
def write_with_unrelated_files(directory):
    names = [("IM{:04}", "A{}.DCM", "thorax é {}.v1.2")[n % 3].format(n) for n in range(40)]
    series = write_dicom(directory / "Patient 1" / "série 2", names=names)
    dicomdir = copy_instance(create_dicom_slices()[0], SOPClassUID=uid.MediaStorageDirectoryStorage)
    del dicomdir.SeriesInstanceUID, dicomdir.PixelData
    write_dicom(directory, [dicomdir], ["DICOMDIR"])
    (directory / "__MACOSX").mkdir()
    (directory / "__MACOSX" / "._IM0000").write_bytes(b"\0\5\x16\7" + bytes(200))
    (series / "._IM0000").write_bytes(b"\0\5\x16\7" + bytes(200))
    (series / ".DS_Store").write_bytes(b"\0\0\0\1Bud1")
    (series / "069.xml").write_text("<?xml version='1.0'?><LidcReadMessage/>")
    (series / "empty").touch()
    write_nifti(
        series / "mask.nii.gz",
        CLEAN.replace_values((CLEAN.hu > 0).astype("u1")),
    )
    return directory


@register_equivalent(deflated=zipfile.ZIP_DEFLATED, stored=zipfile.ZIP_STORED)
@register_error("unsupported_format", {"file": "my scan.zip"}, bzip2=zipfile.ZIP_BZIP2)
def write_zip_with_unrelated_files(directory, method):
    return write_zip(
        directory / "my scan.zip", write_with_unrelated_files(directory / "files"), method
    )


@register_error("damaged_file", {"file": "scan.zip"})
def write_truncated_zip(directory):
    return rewrite_file(
        write_zip(directory / "scan.zip", write_dicom(directory / "files")), truncate_to_half
    )


@register_error("damaged_file", {"file": "018.dcm"}, pixels_last=0, trailing_padding=20_000)
def write_zip_with_corrupt_byte(directory, padding_bytes):
    slices = create_dicom_slices()
    if padding_bytes:
        slices[18].DataSetTrailingPadding = bytes(padding_bytes)
    files = write_dicom(directory / "files", slices)
    path = write_zip(directory / "scan.zip", files, zipfile.ZIP_STORED)
    pixels = CLEAN.hu[18].tobytes()
    return rewrite_file(path, lambda content: content.replace(pixels, pixels[:-1] + b"\1"))


@register_error("damaged_file", {"file": "039.dcm"}, in_pixel_data=6000, in_header=420)
def write_truncated_slice(directory, size):
    rewrite_file(write_dicom(directory) / "039.dcm", lambda content: content[:size])
    return directory


@register_error("damaged_file", {"file": "039.dcm"})
def write_truncated_compressed_slice(directory):
    rewrite_file(
        write_dicom(directory, create_compressed_slices(uid.JPEGLSLossless)) / "039.dcm",
        truncate_to_half,
    )
    return directory


@register_error(
    "damaged_file", {"file": "018.dcm"}, jpeg_ls=uid.JPEGLSLossless, jpeg_2000=uid.JPEG2000Lossless
)
@register_error("damaged_file", {"file": "018.dcm"}, rle=uid.RLELossless)
def write_truncated_stream_in_complete_file(directory, syntax):
    slices = create_compressed_slices(syntax)
    slices[18].PixelData = encaps.encapsulate(
        [truncate_to_half(encaps.get_frame(slices[18].PixelData, 0))]
    )
    return write_dicom(directory, slices)


@register_error("no_ct", {})
def write_directory_without_scan(directory):
    (directory / "notes.txt").write_text("nothing here")
    return directory


@register_error(
    "unreadable",
    {"file": "scan.nii.gz"},
    text=b"not a scan",
    empty=b"",
    gzip_magic=b"\x1f\x8b\x08junk",
)
def write_unreadable_file(directory, content):
    (directory / "scan.nii.gz").write_bytes(content)
    return directory / "scan.nii.gz"
