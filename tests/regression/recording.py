"""Record the outputs of an `srrl` executable through the command, batch, REST and the exports.

    python -m tests.regression.recording .venv/bin/srrl $SRRL_DATA tests/regression/expected

The executable may belong to any commit. A record omits the inputs that results repeat, so it
contains no source data.
"""

import argparse
import io
import json
import re
import shutil
import subprocess
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

import httpx2
import nibabel
import numpy as np
import pandas as pd
import pydicom
from PIL import Image

from tests.export.dicom_readers import (
    compute_segment_points_lps,
    get_group_values,
    get_measurement_groups,
)
from tests.server.client_helpers import compute_mask_centre_lps, post_inference
from tests.server.processes import find_free_port, run_server_process

BUNDLES_DIRECTORY = Path(__file__).with_name("bundles")
LIDC_POINTS = [
    (72.3, 76.9, -190.5),
    (-47.4, -30.2, -169.6),
    (23.5, -47.6, -172.3),
    (74.0, 74.5, -213.1),
]
CONSTANT_COLUMNS = ["caveat", "lung_rads_management", "tier_cancer_rate"]  # for a tier or category


@dataclass
class Recorder:
    executable: Path
    data_directory: Path
    work_directory: Path

    @property
    def lidc_arguments(self):
        points = [f"--at={x},{y},{z}" for x, y, z in LIDC_POINTS]
        return [self.data_directory / "scans" / "LIDC-IDRI-0003", *points]

    def run_command(self, *arguments):
        command = [self.executable, *map(str, arguments)]
        return subprocess.check_output(command, cwd=self.work_directory, text=True)

    def run_score(self, *arguments):
        return json.loads(self.run_command("score", *arguments, "--json"))["nodules"]

    def run_batch(self, name, table, *options):
        table.to_csv(self.work_directory / f"{name}.csv", index=False)
        self.run_command("batch", f"{name}.csv", "--out", f"{name}-results.csv", *options)
        results = pd.read_csv(self.work_directory / f"{name}-results.csv", dtype={"lung_rads": str})
        omitted_columns = [*table.columns, "point_lps", *CONSTANT_COLUMNS]
        return results.drop(columns=omitted_columns, errors="ignore").dropna(axis=1, how="all")

    def record_cubes(self):
        lidc_directory = self.data_directory / "lidc"
        table = pd.read_csv(lidc_directory / "nodules.csv", usecols=["scan", "x", "y", "z"])
        table["scan"] = [lidc_directory / name for name in table.scan]
        results = self.run_batch("cubes", table, "--outlines", "outlines")
        results["outline_voxel_count"] = [
            np.count_nonzero(nibabel.load(self.work_directory / name).dataobj)
            if isinstance(name, str)
            else None
            for name in results.pop("outline")
        ]
        results["centre_lps"] = results.centre_lps.map(json.loads, na_action="ignore")
        return convert_to_columns(results)

    def record_measurements(self):
        table = pd.read_csv(self.data_directory / "nlst" / "screens.csv").iloc[::50]
        return convert_to_columns(self.run_batch("screens", table))

    def record_command(self):
        nlst_scan = self.data_directory / "scans" / "NLST-101287-T0"
        scan, prior_scan = sorted((self.data_directory / "pairs").glob("*.nii.gz"))
        prior_options = ["--prior-scan", prior_scan, "--days-since-prior", 365]
        [follow_up] = self.run_score(scan, "--at=93.9,-118.3,381.8", *prior_options)
        return {
            "lidc": self.run_score(*self.lidc_arguments),
            "nlst": self.run_score(nlst_scan, "--at=4.1,2.6,1181.6", "--age", 63),
            "follow_up": follow_up | {"prior_scan": None},
            "table": self.run_command("score", *self.lidc_arguments).splitlines(),
        }

    def record_exports(self):
        options = ["--picture", "picture.png", "--summary", "summary.html", "--dicom", "dicom"]
        findings = self.run_command("score", *self.lidc_arguments, *options, "--findings")
        picture = Image.open(self.work_directory / "picture.png")
        return {
            "findings": findings.splitlines(),
            "picture": {"size": picture.size, "mean_rgb": np.mean(picture, (0, 1)).round(1)},
            "summary": extract_text((self.work_directory / "summary.html").read_text()),
            "dicom": summarize_dicom((self.work_directory / "dicom").rglob("*.dcm")),
        }

    def record_rest(self):
        port, studies = find_free_port(), self.lidc_arguments[0]
        command = [self.executable, "serve", "--port", port, "--studies", studies]
        with run_server_process(command, port, self.work_directory / "server.log") as server:
            client = httpx2.Client(base_url=server.url, timeout=120)
            [image_id] = client.get("/datastore/").json()["objects"]
            params = {"points_lps": LIDC_POINTS, "age": 63}
            mask = post_inference(client, params, image=image_id, output="image").content
            export = zipfile.ZipFile(
                io.BytesIO(post_inference(client, params, "export", image=image_id).content)
            )
            return {
                "info": client.get("/info/").json(),
                "infer": post_inference(client, params, image=image_id).json(),
                "error": post_inference(
                    client, {"points_lps": [[0, 0, 900]]}, image=image_id
                ).json(),
                "mask_centre_lps": np.round(compute_mask_centre_lps(mask), 2),
                "report": extract_text(
                    post_inference(client, params, "report", image=image_id).text
                ),
                "export": summarize_dicom(map(export.open, export.namelist())),
            }

    def record_training(self):
        cohort = self.data_directory / "nlst" / "screens.csv"
        self.run_command("train", cohort, "--out", "trained", "--test-fold", 0)
        self.run_command("evaluate", cohort, "--model", "trained", "--out", "report")
        manifest = json.loads((self.work_directory / "trained" / "bundle.json").read_text())
        report = json.loads((self.work_directory / "report" / "report.json").read_text())
        return {
            "value_function": manifest["value_function"],
            "anchor": manifest["anchor"],
            "auc": report["auc"],
            "nodules": self.run_score(*self.lidc_arguments, "--model", "trained"),
        }

    def record_bundles(self):
        """Score with the format 1 bundles, which share the outlining network of `srrl` 1.0."""
        record = {}
        for source in sorted(BUNDLES_DIRECTORY.iterdir()):
            bundle = self.work_directory / source.name
            shutil.copytree(BUNDLES_DIRECTORY / "measurements", bundle)
            shutil.copytree(source, bundle, dirs_exist_ok=True)
            record[source.name] = self.run_score(*self.lidc_arguments, "--model", bundle)
        return record

    def serialize_section(self, section):
        """JSON with one line for each top-level key, so that a diff names what changed."""
        lines = [
            f"{json.dumps(key)}: {json.dumps(value, default=np.ndarray.tolist, allow_nan=False)}"
            for key, value in getattr(self, f"record_{section}")().items()
        ]
        return "{\n" + ",\n".join(lines) + "\n}\n"


SECTIONS = [name.removeprefix("record_") for name in vars(Recorder) if name.startswith("record_")]


def convert_to_columns(table):
    return table.astype(object).where(table.notna(), None).to_dict("list")


def extract_text(html):
    fragments = re.split(r"(?s)<style.*?</style>|<[^>]*>", html)
    return [" ".join(fragment.split()) for fragment in fragments if fragment.strip()]


def summarize_dicom(files):
    """The voxel count and centroid of each segment, and the values of each report group."""
    summary = {}
    for dataset in sorted(map(pydicom.dcmread, files), key=lambda dataset: dataset.SeriesNumber):
        if dataset.Modality == "SEG":
            numbers = [segment.SegmentNumber for segment in dataset.SegmentSequence]
            content = [
                {"voxel_count": len(points), "centre_lps": points.mean(axis=0).round(2)}
                for points in (compute_segment_points_lps(dataset, number) for number in numbers)
            ]
        else:
            content = [
                {code: value for code, value in values.items() if isinstance(value, str | float)}
                for values in map(get_group_values, get_measurement_groups(dataset))
            ]
        summary[dataset.SeriesDescription] = content
    return summary


def main():
    parser = argparse.ArgumentParser(description="Record the outputs of an srrl executable.")
    for name in ("executable", "data_directory", "output_directory"):
        parser.add_argument(name, type=lambda text: Path(text).absolute())
    arguments = parser.parse_args()
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as work_directory:
        recorder = Recorder(arguments.executable, arguments.data_directory, Path(work_directory))
        for section in SECTIONS:
            record = recorder.serialize_section(section)
            (arguments.output_directory / f"{section}.json").write_text(record)


if __name__ == "__main__":
    main()
