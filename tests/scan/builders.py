"""A small asymmetric phantom defined in patient space, and writers for every format.

The writers use pydicom, nibabel, pynrrd and SimpleITK, so they are independent of the readers.
"""

import copy
import zipfile
from dataclasses import dataclass
from functools import cache

import imagecodecs
import nibabel
import nrrd
import numpy as np
import SimpleITK
from highdicom.legacy import LegacyConvertedEnhancedCTImage
from pydicom import Dataset, FileMetaDataset
from pydicom.encaps import encapsulate
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, JPEGLSTransferSyntaxes, generate_uid

SHAPE_IJK = (64, 80, 40)
SPACING_MM = (0.9, 0.7, 1.5)
ORIGIN_MM = (-112.5, 61.25, -640.0)
NODULE = (-87.3, 91.1, -613.4)
SERIES_UID = "1.2.826.0.1.3680043.8.498.2"
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


@dataclass(frozen=True)
class Volume:
    hu: np.ndarray  # [k, j, i]
    affine: np.ndarray  # index to LPS

    def replace_values(self, values):
        return Volume(values, self.affine)

    def reorient_axes(self, order=(0, 1, 2), flips=()):
        """Permute the storage axes (i, j, k) by `order`, then reverse the axes in `flips`."""
        values = self.hu.T.transpose(order)
        affine = self.affine[:, [*order, 3]].copy()
        for axis in flips:
            values = np.flip(values, axis)
            affine[:, 3] += affine[:, axis] * (values.shape[axis] - 1)
            affine[:, axis] *= -1
        return Volume(np.ascontiguousarray(values.T), affine)


def compute_phantom_hu(points):
    """Return HU of air, a body, a lung, a vessel and an asymmetric nodule."""

    def render_ellipsoid(centre, radii):
        distance = np.linalg.norm((points - np.add(NODULE, centre)) / radii, axis=-1)
        return 1 / (1 + np.exp(np.clip((distance - 1) * min(radii) * 2.2, -30, 30)))

    nodule = np.maximum(
        render_ellipsoid((0, 0, 0), (6.5, 5, 5.5)), render_ellipsoid((4, -3, 2), (3.5, 3.5, 3.5))
    )
    dense = np.maximum(nodule, render_ellipsoid((-11, 8, 0), (2, 2, 60)))
    body, lung = (
        render_ellipsoid((3, -2, 0), (30, 29, 400)),
        render_ellipsoid((1, -1, 0), (23, 22, 300)),
    )
    return np.rint(-1000 + 1040 * body - 890 * lung + 880 * dense).astype(np.int16)


def build_grid_affine():
    affine = np.diag([*SPACING_MM, 1.0])
    affine[:3, 3] = ORIGIN_MM
    return affine


def render_volume(affine, shape_ijk=SHAPE_IJK):
    indices = np.stack(np.indices(shape_ijk[::-1])[::-1], axis=-1)
    return Volume(compute_phantom_hu(indices @ affine[:3, :3].T + affine[:3, 3]), affine)


@cache
def create_clean_volume():
    return render_volume(build_grid_affine())


def render_transformed_volume(linear):
    """Render the phantom on the default grid, transformed by `linear` about the nodule."""
    transform = np.eye(4)
    transform[:3, :3] = linear
    transform[:3, 3] = NODULE - transform[:3, :3] @ NODULE
    return render_volume(transform @ build_grid_affine())


def build_rotation(degrees, axes=(0, 1)):
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    matrix = np.eye(3)
    matrix[np.ix_(axes, axes)] = [[cos, -sin], [sin, cos]]
    return matrix


def format_decimals(values):
    return [f"{value:.7f}".rstrip("0").rstrip(".") for value in values]


def create_dicom_slices(volume=None, **tags):
    """Return one dataset for each k. A tag whose value is None is omitted."""
    volume = volume or create_clean_volume()
    steps = volume.affine[:3, :3].T
    spacing = np.linalg.norm(steps, axis=1)
    tags = {
        "SOPClassUID": CTImageStorage,
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "Modality": "CT",
        "PatientName": "PHANTOM^Small",
        "PatientID": "PHANTOM-SMALL",
        "StudyDate": "20250102",
        "StudyInstanceUID": "1.2.826.0.1.3680043.8.498.1",
        "SeriesInstanceUID": SERIES_UID,
        "SeriesNumber": 2,
        "FrameOfReferenceUID": "1.2.826.0.1.3680043.8.498.3",
        "ImageOrientationPatient": format_decimals((steps[:2] / spacing[:2, None]).ravel()),
        "PixelSpacing": format_decimals(spacing[1::-1]),
        "SliceThickness": round(spacing[2], 3),
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "RescaleSlope": 1,
        "RescaleIntercept": 0,
    } | tags
    shared = Dataset()
    shared.update({name: value for name, value in tags.items() if value is not None})
    slices = []
    for k, values in enumerate(volume.hu):
        dataset = Dataset({element.tag: copy.copy(element) for element in shared})
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        dataset.SOPInstanceUID = f"{tags['SeriesInstanceUID']}.{k + 1}"
        dataset.InstanceNumber = k + 1
        dataset.ImagePositionPatient = format_decimals(volume.affine[:3, 3] + k * steps[2])
        set_pixels(dataset, values)
        slices.append(dataset)
    return slices


def set_pixels(dataset, values, bits_stored=None):
    dataset.Rows, dataset.Columns = values.shape
    dataset.BitsAllocated = 8 * values.itemsize
    dataset.BitsStored = bits_stored or dataset.BitsAllocated
    dataset.HighBit = dataset.BitsStored - 1
    dataset.PixelRepresentation = int(values.dtype.kind == "i")
    dataset.add_new("PixelData", "OW", values.tobytes())


def copy_instance(dataset, **tags):
    """Return a copy with `tags` and a new SOPInstanceUID."""
    duplicate = copy.deepcopy(dataset)
    duplicate.update({"SOPInstanceUID": generate_uid(entropy_srcs=[repr(tags)])} | tags)
    return duplicate


def write_dicom(directory, slices=None, names=None):
    slices = create_dicom_slices() if slices is None else slices
    directory.mkdir(parents=True, exist_ok=True)
    for n, dataset in enumerate(slices):
        dataset.save_as(
            directory / (names[n] if names else f"{n:03}.dcm"), enforce_file_format=True
        )
    return directory


def compress_dataset(dataset, syntax, max_error=0):
    """Compress in place. pydicom's JPEG-LS encoder requires pyjpegls, which has no wheel."""
    if syntax not in JPEGLSTransferSyntaxes:
        dataset.compress(syntax, generate_instance_uid=False)
        return
    bit_count = dataset.BitsStored
    frames = dataset.pixel_array.view("u2").reshape(-1, dataset.Rows, dataset.Columns)
    streams = [
        bytes(imagecodecs.jpegls_encode(frame, max_error, bitspersample=bit_count))
        for frame in frames & (2**bit_count - 1)
    ]
    dataset.add_new("PixelData", "OB", encapsulate(streams))
    dataset.file_meta.TransferSyntaxUID = syntax


def create_enhanced_ct(slices):
    for dataset in slices:
        dataset.update(dict.fromkeys(["PatientBirthDate", "PatientSex", "AccessionNumber"], ""))
        dataset.update({"StudyID": "1", "StudyTime": "120000", "ReferringPhysicianName": ""})
    return LegacyConvertedEnhancedCTImage(slices, SERIES_UID, 2, f"{SERIES_UID}.900", 1)


def write_zip(path, directory, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for file in sorted(directory.rglob("*")):
            archive.write(file, file.relative_to(directory))
    return path


def create_nifti_image(volume=None, image_class=nibabel.Nifti1Image):
    volume = volume or create_clean_volume()
    image = image_class(volume.hu.T, LPS_TO_RAS @ volume.affine)
    image.set_qform(LPS_TO_RAS @ volume.affine, code=1)
    return image


def write_nifti(path, volume=None):
    nibabel.save(create_nifti_image(volume), path)
    return path


def write_nrrd(path, volume=None, signs=(1, 1, 1), **fields):
    """A field whose value is None is omitted."""
    volume = volume or create_clean_volume()
    affine = volume.affine[:3] * np.reshape(signs, (3, 1))
    fields = {
        "space": "left-posterior-superior",
        "space directions": affine[:, :3].T,
        "space origin": affine[:, 3],
    } | {name.replace("_", " "): value for name, value in fields.items()}
    header = {name: value for name, value in fields.items() if value is not None}
    nrrd.write(str(path), volume.hu, header, index_order="C", compression_level=1)
    return path


def write_itk(path, volume=None, compressed=False):
    volume = volume or create_clean_volume()
    spacing = np.linalg.norm(volume.affine[:3, :3], axis=0)
    image = SimpleITK.GetImageFromArray(volume.hu)
    image.SetSpacing(spacing.tolist())
    image.SetOrigin(volume.affine[:3, 3].tolist())
    image.SetDirection((volume.affine[:3, :3] / spacing).ravel().tolist())
    SimpleITK.WriteImage(image, path, useCompression=compressed)
    return path


def rewrite_file(path, modify_content):
    path.write_bytes(modify_content(path.read_bytes()))
    return path


def truncate_to_half(content):
    return content[: len(content) // 2]
