"""The scans and tables that the speed benchmarks use."""

import csv
import os
from dataclasses import dataclass, replace
from pathlib import Path

import nibabel
import numpy as np
import pydicom
from pydicom.uid import generate_uid

from srrl_app.filesystem import write_atomically
from srrl_app.scan.opening import open_scan
from srrl_app.scan.phantom import PHANTOM_NODULES, write_phantom
from srrl_app.spatial.affine import convert_affine_to_ras

LIDC_POINTS = [(-47.4, -30.2, -169.6), (72.3, 76.9, -190.5), (23.5, -47.6, -172.3)]


@dataclass(frozen=True)
class Sample:
    label: str
    path: Path  # a directory with one DICOM series, or a .nii.gz file
    points: list

    @property
    def image_id(self):
        if not self.path.is_dir():
            return self.path.name.removesuffix(".nii.gz")
        return pydicom.dcmread(next(self.path.iterdir()), stop_before_pixels=True).SeriesInstanceUID

    def link_files(self, target):
        """Return the sample at `target`, as hard links or, across file systems, as copies."""
        if not self.path.is_dir():
            return replace(self, path=_link_file(self.path, target.with_suffix(".nii.gz")))
        for path in self.path.glob("*.dcm"):
            _link_file(path, target / path.name)
        return replace(self, path=target)

    def copy_with_new_id(self, target):
        """Return a copy whose `image_id` misses every cache of the server."""
        if not self.path.is_dir():
            return self.link_files(target)
        series_uid = generate_uid()
        target.mkdir(parents=True)
        for path in self.path.glob("*.dcm"):
            dataset = pydicom.dcmread(path)
            dataset.SeriesInstanceUID = series_uid
            dataset.SOPInstanceUID = dataset.file_meta.MediaStorageSOPInstanceUID = generate_uid()
            dataset.save_as(target / path.name)
        return replace(self, path=target)


def _link_file(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except OSError:
        source.copy(target)
    return target


@dataclass(frozen=True)
class Inputs:
    data_directory: Path
    cache_directory: Path  # shared by all sections, for files that are slow to generate
    work_directory: Path  # temporary, for one section
    repeat_count: int

    def prepare_lidc_scan(self):
        patient_directory = self.data_directory / "scans" / "LIDC-IDRI-0003"
        series = max(patient_directory.glob("*/*/"), key=lambda path: len(list(path.iterdir())))
        sample = Sample("LIDC-IDRI-0003, 140 slices, plain DICOM", series, LIDC_POINTS)
        return sample.link_files(self.choose_unused_path("scan"))  # omits the series' XML file

    def get_nlst_scan(self):
        directory = self.data_directory / "scans" / "NLST-101287-T0"
        return Sample("NLST-101287-T0, 143 slices, JPEG-LS", directory, [(4.1, 2.6, 1181.6)])

    def prepare_phantom(self, slice_count, earlier=False):
        directory = self.cache_directory / f"phantom-{slice_count}{'-earlier' * earlier}"
        if not directory.exists():
            with write_atomically(directory) as temporary_path:
                write_phantom(temporary_path, earlier=earlier, slices=slice_count)
        points = [nodule.point_lps_mm for nodule in PHANTOM_NODULES]
        return Sample(f"phantom, {slice_count} slices, plain DICOM", directory, points)

    def convert_to_nifti(self, sample):
        name = sample.label.rpartition(",")[0]
        path = self.cache_directory / f"{name.replace(', ', '-').replace(' ', '-')}.nii.gz"
        if not path.exists():
            scan = open_scan(sample.path)
            ks = range(scan.geometry.shape_ijk[2])
            hu = np.concatenate([scan.read_hu(k, k + 1).astype(np.int16) for k in ks])
            image = nibabel.Nifti1Image(hu.T, convert_affine_to_ras(scan.geometry.affine))
            with write_atomically(path) as temporary_path:
                image.to_filename(temporary_path)
        return Sample(f"{name}, .nii.gz", path, sample.points)

    def prepare_typical_scans(self):
        lidc = self.prepare_lidc_scan()
        return [lidc, self.prepare_phantom(277), self.get_nlst_scan(), self.convert_to_nifti(lidc)]

    def write_screen_table(self, row_count):
        """Truncate or repeat the NLST table. Repeated rows get new person IDs and sizes."""
        with (self.data_directory / "nlst" / "screens.csv").open(newline="") as file:
            source_rows = list(csv.DictReader(file))
        path, rng = self.work_directory / f"screens-{row_count}.csv", np.random.default_rng(0)
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(source_rows[0]))
            writer.writeheader()
            for index in range(row_count):
                repetition, source_index = divmod(index, len(source_rows))
                row = dict(source_rows[source_index])
                if repetition:
                    row["person_id"] += f"-{repetition}"
                    row["long_axis_mm"] = f"{int(row['long_axis_mm']) + rng.random():.2f}"
                writer.writerow(row)
        return path

    def choose_unused_path(self, prefix):
        return self.work_directory / f"{prefix}-{len(list(self.work_directory.iterdir()))}"
