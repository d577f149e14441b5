import nibabel
import numpy as np
import pytest
import SimpleITK

from srrl_app.errors import SrrlError
from srrl_app.export.masks import find_contours, write_outline_nifti
from srrl_app.scan.arrays import ArrayScan
from srrl_app.scan.opening import open_scan
from tests.export.samples import (
    RADII_MM,
    compute_radius,
    create_ellipsoid,
    create_no_nodule_result,
    create_scored_result,
)
from tests.scan import builders
from tests.scan.builders import NODULE

VOLUME_MM3 = 4 / 3 * np.pi * np.prod(RADII_MM)


def create_array_scan(volume):
    return ArrayScan(volume.hu, volume.affine)


def create_uneven_scan(directory):
    slices = builders.create_dicom_slices()
    return open_scan(builders.write_dicom(directory, slices[:20] + slices[20::2]))


SCAN_FACTORIES = {
    "plain": lambda _: create_array_scan(builders.create_clean_volume()),
    "mirrored": lambda _: create_array_scan(
        builders.create_clean_volume().reorient_axes((1, 2, 0), flips=(0,))
    ),
    "oblique": lambda _: create_array_scan(
        builders.render_transformed_volume(builders.build_rotation(20, (1, 2)))
    ),
    "tilted": lambda _: create_array_scan(
        builders.render_transformed_volume([[1, 0, 0], [0, 1, 0.3], [0, 0, 1]])
    ),
    "uneven": create_uneven_scan,
}


@pytest.mark.parametrize("kind", SCAN_FACTORIES)
def test_write_outline_nifti_any_geometry_covers_nodule(kind, tmp_path):
    path = tmp_path / "outline.nii.gz"
    write_outline_nifti(create_scored_result(), SCAN_FACTORIES[kind](tmp_path / "scan"), path)

    image = SimpleITK.ReadImage(path)
    indices = np.argwhere(SimpleITK.GetArrayFromImage(image))[:, ::-1].tolist()
    points = np.array([image.TransformIndexToPhysicalPoint(index) for index in indices])
    assert compute_radius(points).max() < 1.01
    assert len(points) * np.prod(image.GetSpacing()) == pytest.approx(VOLUME_MM3, rel=0.08)
    header = nibabel.load(path).header
    assert header["qform_code"] == header["sform_code"] == 1
    np.testing.assert_allclose(header.get_qform(), header.get_sform(), atol=1e-3)


def test_write_outline_nifti_50_mm_cube_keeps_full_grid(data_directory, tmp_path):
    path = sorted((data_directory / "lidc").rglob("*.nii*"))[0]
    cube = nibabel.load(path)
    scan = ArrayScan(np.zeros(cube.shape[::-1]), builders.LPS_TO_RAS @ cube.affine)
    centre = tuple(scan.geometry.index_to_lps([28, 22, 25]))
    write_outline_nifti(create_scored_result(centre, (2, 2, 2)), scan, tmp_path / "outline.nii")
    mask = nibabel.load(tmp_path / "outline.nii")
    assert mask.shape == cube.shape
    np.testing.assert_allclose(mask.affine, cube.affine, atol=1e-4)


def test_write_outline_nifti_large_scan_is_cropped(tmp_path):
    scan = ArrayScan(np.zeros((200, 200, 200), np.int8), np.eye(4))
    write_outline_nifti(create_scored_result((100, 100, 100)), scan, tmp_path / "outline.nii")
    assert max(nibabel.load(tmp_path / "outline.nii").shape) < 85


def test_write_outline_nifti_without_outline_raises(tmp_path):
    with pytest.raises(SrrlError, check=lambda error: error.code == "no_outline"):
        write_outline_nifti(
            create_no_nodule_result(),
            create_array_scan(builders.create_clean_volume()),
            tmp_path / "outline.nii",
        )


@pytest.mark.parametrize("axis", range(3))
def test_find_contours_ellipsoid_returns_closed_line_on_surface(axis):
    [line] = find_contours(create_ellipsoid(), axis, NODULE[axis] + 1.3)
    assert line[0] == pytest.approx(line[-1])
    np.testing.assert_allclose(line[:, axis], NODULE[axis] + 1.3)
    np.testing.assert_allclose(compute_radius(line), 1, atol=0.03)
    assert find_contours(create_ellipsoid(), axis, NODULE[axis] + 40) == []
