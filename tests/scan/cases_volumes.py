"""NIfTI, NRRD and MHA files with unusual headers, values or containers."""

import gzip
import re
import zipfile

import nibabel
import numpy as np
import SimpleITK

from tests.scan.builders import (
    LPS_TO_RAS,
    build_rotation,
    create_clean_volume,
    create_nifti_image,
    render_transformed_volume,
    rewrite_file,
    truncate_to_half,
    write_itk,
    write_nifti,
    write_nrrd,
    write_zip,
)
from tests.scan.cases import register_equivalent, register_error

CLEAN = create_clean_volume()
FORMATS = {
    "nii": lambda directory, volume=None: write_nifti(directory / "scan.nii", volume),
    "nii_gz": lambda directory, volume=None: write_nifti(directory / "scan.nii.gz", volume),
    "nrrd": lambda directory, volume=None: write_nrrd(
        directory / "scan.nrrd", volume, encoding="raw"
    ),
    "nrrd_gz": lambda directory, volume=None: write_nrrd(directory / "scan.nrrd", volume),
    "mha": lambda directory, volume=None: write_itk(directory / "scan.mha", volume),
    "mha_z": lambda directory, volume=None: write_itk(
        directory / "scan.mha", volume, compressed=True
    ),
}
COMPRESSED_FORMATS = {name: FORMATS[name] for name in ("nii_gz", "nrrd_gz", "mha_z")}


def save_nifti(directory, image):
    nibabel.save(image, directory / "scan.nii")
    return directory / "scan.nii"


@register_equivalent(**FORMATS)
def write_each_format(directory, write):
    return write(directory)


@register_error("damaged_file", {}, **FORMATS)
def write_truncated_after_nodule(directory, write):
    return rewrite_file(write(directory), lambda content: content[: len(content) * 9 // 10])


@register_error("damaged_file", {}, nii_gz=FORMATS["nii_gz"], nii=FORMATS["nii"])
def write_truncated_to_half(directory, write):
    return rewrite_file(write(directory), truncate_to_half)


@register_error("damaged_file", {}, **COMPRESSED_FORMATS)
def write_corrupt_compressed_bit(directory, write):
    def flip_bit(content):
        offset = len(content) // 3
        return content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :]

    return rewrite_file(write(directory), flip_bit)


@register_error("damaged_file", {}, **COMPRESSED_FORMATS)
def write_corrupt_trailer(directory, write):
    return rewrite_file(write(directory), lambda content: content[:-1] + bytes([content[-1] ^ 1]))


@register_error("damaged_file", {}, **COMPRESSED_FORMATS)
def write_truncated_trailer(directory, write):
    return rewrite_file(write(directory), lambda content: content[:-2])


@register_error("damaged_file", {}, **COMPRESSED_FORMATS)
def write_trailing_data(directory, write):
    return rewrite_file(write(directory), lambda content: content + b"trailing data")


@register_equivalent(**COMPRESSED_FORMATS)
def write_trailing_newline(directory, write):
    return rewrite_file(write(directory), lambda content: content + b"\r\n")


@register_equivalent(**COMPRESSED_FORMATS)
def write_trailing_zeros(directory, write):
    return rewrite_file(write(directory), lambda content: content + bytes(512))


@register_error("damaged_file", {"file": "scan.nii"})
def write_unterminated_gzip_header(directory):
    second_member = b"\x1f\x8b\x08\x08" + bytes(6) + b"name" * 2**20
    return rewrite_file(
        write_nifti(directory / "scan.nii"), lambda c: gzip.compress(c, 1) + second_member
    )


@register_equivalent(resampled=True, **{name: FORMATS[name] for name in ("nii", "nrrd", "mha")})
def write_rotated_with_permuted_axes(directory, write):
    return write(directory, render_transformed_volume(build_rotation(20)).reorient_axes((1, 2, 0)))


@register_equivalent(ras=("right-anterior-superior", (-1, -1, 1)), las=("LAS", (1, -1, 1)))
def write_nrrd_space(directory, variant):
    return write_nrrd(directory / "scan.nrrd", space=variant[0], signs=variant[1])


@register_equivalent()
def write_nrrd_in_centimetres(directory):
    return write_nrrd(directory / "scan.nrrd", signs=(0.1,) * 3, space_units=["cm"] * 3)


@register_error("no_geometry", {"tag": "space directions"}, spacing={"space_directions": None})
@register_error("no_geometry", {"tag": "space origin"}, origin={"space_origin": None})
@register_error("no_geometry", {"tag": "space"}, scanner={"space": "scanner-xyz"})
@register_error("not_ct", {"modality": "MR"}, from_mr={"Modality": "MR"})
@register_error("thick_slices", {"actual": 5}, from_thick_slices={"SliceThickness": "5.0"})
def write_nrrd_fields(directory, fields):
    return write_nrrd(directory / "scan.nrrd", **fields)


@register_error("no_geometry", {"tag": "ElementSpacing"}, spacing=b"ElementSpacing")
@register_error("no_geometry", {"tag": "Offset"}, origin=b"Offset")
@register_error("damaged_file", {"file": "scan.mha"}, size=b"DimSize")
def write_mha_without_key(directory, key):
    return rewrite_file(
        write_itk(directory / "scan.mha"), lambda c: re.sub(key + b" = .*\n", b"", c)
    )


@register_error("detached_header", {}, mha=write_itk, nrrd=write_nrrd)
def write_header_referencing_other_file(directory, write):
    other = directory / "other.raw"
    other.write_bytes(CLEAN.hu.tobytes())
    if write is write_itk:
        return rewrite_file(write(directory / "a.mha"), lambda c: c.replace(b"LOCAL", bytes(other)))
    path = write(directory / "a.nrrd", encoding="raw")
    return rewrite_file(path, lambda c: c.replace(b"\n\n", b"\ndata file: other.raw\n\n", 1))


@register_equivalent(resampled=True, qform_unset=0, qform_nearest=1)
def write_nifti_with_shear(directory, qform_code):
    shear = np.eye(3)
    shear[0, 1] = 0.001 if qform_code == 0 else 0.05
    image = create_nifti_image(render_transformed_volume(shear))
    image.header["qform_code"] = qform_code
    return save_nifti(directory, image)


@register_error("bad_geometry", {})
def write_singular_nifti(directory):
    image = nibabel.Nifti1Image(CLEAN.hu.T, None)
    image.header.set_sform((LPS_TO_RAS @ CLEAN.affine)[:, [0, 0, 2, 3]], code=1)
    return save_nifti(directory, image)


@register_equivalent(only_qform=(1, 0), only_sform=(0, 1))
@register_error("no_geometry", {"file": "scan.nii"}, neither=(0, 0))
def write_nifti_form_codes(directory, codes):
    volume = CLEAN.reorient_axes((1, 0, 2), flips=(0,))
    image = nibabel.Nifti1Image(volume.hu.T, None)
    for setter, code in zip((image.header.set_qform, image.header.set_sform), codes, strict=True):
        setter(LPS_TO_RAS @ volume.affine if code else np.eye(4), code=code)
    return save_nifti(directory, image)


@register_error("ambiguous_geometry", {"file": "scan.nii"})
def write_nifti_with_conflicting_forms(directory):
    image = create_nifti_image()
    image.set_qform(np.diag([-1, 1, 1, 1]) @ image.affine, code=1, update_affine=False)
    return save_nifti(directory, image)


@register_equivalent()
def write_scaled_nifti(directory):
    image = create_nifti_image(CLEAN.replace_values(((CLEAN.hu + 1024) * 2).astype("u2")))
    image.header.set_slope_inter(0.5, -1024)
    return save_nifti(directory, image)


@register_equivalent(declared="meter")
@register_error("bad_geometry", {"limit": 0.05}, undeclared="unknown")
def write_nifti_in_metres(directory, unit):
    image = nibabel.Nifti1Image(CLEAN.hu.T, np.diag([-1e-3, -1e-3, 1e-3, 1]) @ CLEAN.affine)
    image.header.set_xyzt_units(unit)
    return save_nifti(directory, image)


@register_equivalent()
def write_nifti_2_big_endian_doubles(directory):
    header = nibabel.Nifti2Header(endianness=">")
    header.set_data_dtype(">f8")
    return save_nifti(
        directory,
        nibabel.Nifti2Image(CLEAN.hu.T, LPS_TO_RAS @ CLEAN.affine, header),
    )


@register_equivalent()
def write_nifti_in_two_gzip_members(directory):
    def compress_members(content):
        return gzip.compress(content[:100_000], 1) + gzip.compress(content[100_000:], 1)

    return rewrite_file(write_nifti(directory / "scan.nii"), compress_members)


@register_equivalent(**{f"{suffix}_of_length_1": (suffix, 1) for suffix in ("nii", "nrrd", "mha")})
@register_error(
    "not_a_volume", {"shape": [64, 80, 40, 2]}, **{e: (e, 2) for e in ("nii", "nrrd", "mha")}
)
def write_fourth_axis(directory, variant):
    suffix, length = variant
    if suffix == "nii":
        values = np.stack([CLEAN.hu.T] * length, axis=-1)
        return save_nifti(directory, nibabel.Nifti1Image(values, LPS_TO_RAS @ CLEAN.affine))
    path = write_itk(directory / f"scan.{suffix}")
    SimpleITK.WriteImage(SimpleITK.JoinSeries([SimpleITK.ReadImage(path)] * length), path)
    return path


@register_equivalent()
def write_nrrd_with_leading_singleton_axis(directory):
    directions = [[np.nan] * 3, *CLEAN.affine[:3, :3].T]
    volume = CLEAN.replace_values(CLEAN.hu[..., None])
    return write_nrrd(directory / "scan.nrrd", volume, space_directions=np.array(directions))


def compute_windowed():
    return np.clip((CLEAN.hu + 1000) / 1400, 0, 1).astype("f4")


@register_equivalent(floats=lambda: CLEAN.hu.astype("f4"))
@register_error(
    "not_hu", {"cause": "data_type"}, uint8=lambda: (compute_windowed() * 255).astype("u1")
)
@register_error(
    "not_hu",
    {"cause": "windowed", "max_value": 189},
    windowed=lambda: (compute_windowed() * 255).astype("i2"),
)
@register_error("not_hu", {"cause": "normalized"}, zero_to_one=compute_windowed)
@register_error(
    "not_hu",
    {"cause": "normalized"},
    z_scores=lambda: (compute_windowed() - compute_windowed().mean()) / compute_windowed().std(),
)
@register_error(
    "not_hu", {"cause": "intercept_omitted", "min_value": 24}, unshifted=lambda: CLEAN.hu + 1024
)
@register_error(
    "not_hu",
    {"cause": "intercept_omitted", "min_value": -976},
    padded_unshifted=lambda: np.where(CLEAN.hu == -1000, -2000, CLEAN.hu) + 1024,
)
def write_voxel_values(directory, create_values):
    return write_nifti(directory / "scan.nii.gz", CLEAN.replace_values(create_values()))


@register_error("not_hu", {"cause": "not_finite"}, nii=FORMATS["nii"], nii_gz=FORMATS["nii_gz"])
def write_nan_voxel(directory, write):
    floats = CLEAN.hu.astype("f4")
    floats[39, 1, 1] = np.nan
    return write(directory, CLEAN.replace_values(floats))


@register_equivalent(
    dots="my scan v1.2.nii.gz", no_suffix="IM0001", accents="thorax é.NII", wrong_suffix="scan.nrrd"
)
def write_nifti_with_name(directory, name):
    return write_nifti(directory / "scan.nii").rename(directory / name)


@register_equivalent(nii=FORMATS["nii"], nrrd_gz=FORMATS["nrrd_gz"])
def write_volume_in_zip(directory, write):
    (directory / "files").mkdir()
    return write_zip(directory / "scan.zip", write(directory / "files").parent)


@register_error("damaged_file", {}, **{n: FORMATS[n] for n in ("nii", "nrrd", "mha")})
def write_corrupt_voxel_in_stored_zip(directory, write):
    """The volume exceeds `MAX_HEADER_BYTES`, so reading its header does not verify the CRC."""
    (directory / "files").mkdir()
    volume_path = write(
        directory / "files",
        CLEAN.replace_values(np.tile(CLEAN.hu, (4, 1, 1))),
    )
    path = write_zip(directory / "scan.zip", volume_path.parent, zipfile.ZIP_STORED)
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    return path
