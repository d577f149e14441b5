"""Time `srrl detect`, beside MONAI's RetinaNet with the settings of its LUNA16 tutorial."""

import math
import os
import subprocess
import sys
import time
from statistics import median

import numpy as np
import pydicom
from pydicom.uid import generate_uid
lazy import torch
lazy from monai.apps.detection.networks import retinanet_network
lazy from monai.networks.nets import resnet

from benchmarks.speed.inputs import Sample
from benchmarks.speed.timing import format_limit_row, format_row, format_speedup_row, time_call
from srrl_app.scan.opening import open_scan

SLICE_COUNT = 300
PEER_SPACING_MM, PEER_WINDOW, PEER_OVERLAP = (0.703125, 0.703125, 1.25), (512, 512, 208), 0.25
TIMED_WINDOW = (192, 192, 80)  # its training patch; a whole window needs too much memory


def time_detection(inputs):
    lidc = inputs.prepare_lidc_scan()
    thin = _interpolate_slices(lidc, inputs.choose_unused_path("thin"))
    seconds_per_voxel = _time_retinanet() / math.prod(TIMED_WINDOW)
    others = inputs.prepare_phantom(SLICE_COUNT), inputs.get_nlst_scan()
    for sample in thin, *others, inputs.convert_to_nifti(lidc):
        runs = [_run_detect_command(sample.path) for _ in range(inputs.repeat_count)]
        times, peak_bytes = [seconds for seconds, _ in runs], max(size for _, size in runs)
        peer_seconds = seconds_per_voxel * _count_peer_voxels(sample)
        label = f"`srrl detect`: {sample.label}"
        yield format_speedup_row(label, times, [peer_seconds], 50, "RetinaNet, extrapolated,")
        yield format_limit_row("The same", median(times), 10)
        size = f"{peak_bytes / 1e9:.2f} GB"
        yield format_row("Its memory", size, target="under 1.5 GB", is_met=peak_bytes < 1.5e9)


def _run_detect_command(path):
    """Return the seconds and the peak memory. GNU time's own small process does the fork."""
    command = ["time", "--format=%M", sys.executable, "-m", "srrl_app", "detect", os.fspath(path)]
    start_time = time.perf_counter()
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    return time.perf_counter() - start_time, int(process.stderr.split()[-1]) * 1024


def _interpolate_slices(sample, directory):
    """No public series here has `SLICE_COUNT` slices, so make them from a thicker one."""
    datasets = sorted(map(pydicom.dcmread, sample.path.iterdir()), key=_get_z)
    pixels = [dataset.pixel_array for dataset in datasets]
    first_z, last_z = _get_z(datasets[0]), _get_z(datasets[-1])
    dataset = datasets[0]
    dataset.SliceThickness = 1.25
    directory.mkdir()
    for index, position in enumerate(np.linspace(0, len(pixels) - 1, SLICE_COUNT)):
        below, weight = min(int(position), len(pixels) - 2), position / (len(pixels) - 1)
        values = pixels[below] + (position - below) * (pixels[below + 1] - pixels[below] * 1.0)
        dataset.PixelData = values.round().astype(pixels[0].dtype).tobytes()
        dataset.ImagePositionPatient[2] = round(first_z + weight * (last_z - first_z), 3)
        dataset.SOPInstanceUID, dataset.InstanceNumber = generate_uid(), index + 1
        dataset.save_as(directory / f"{index}.dcm")
    return Sample(f"LIDC-IDRI-0003, interpolated to {SLICE_COUNT} slices", directory, [])


def _get_z(dataset):
    return float(dataset.ImagePositionPatient[2])


def _time_retinanet():
    """Time the network alone, with random weights: no reading, resampling or box decoding."""
    backbone = resnet.ResNet(
        resnet.ResNetBottleneck,
        [3, 4, 6, 3],
        resnet.get_inplanes(),
        n_input_channels=1,
        conv1_t_stride=(2, 2, 1),
        conv1_t_size=(7, 7, 7),
    )
    extractor = retinanet_network.resnet_fpn_feature_extractor(backbone, 3, returned_layers=[1, 2])
    network = retinanet_network.RetinaNet(3, 1, 3, extractor, size_divisible=(16, 16, 8)).eval()
    window = torch.rand(1, 1, *TIMED_WINDOW)
    with torch.inference_mode():
        return min(time_call(network, window) for _ in range(2))


def _count_peer_voxels(sample):
    """The tutorial slides its window only over a volume that has more voxels than the window."""
    geometry = open_scan(sample.path).geometry
    shape = np.ceil(np.multiply(geometry.shape_ijk, geometry.spacing_mm) / PEER_SPACING_MM)
    if shape.prod() < math.prod(PEER_WINDOW):
        return shape.prod()
    steps = np.multiply(PEER_WINDOW, 1 - PEER_OVERLAP)
    window_counts = np.ceil((shape - PEER_WINDOW).clip(min=0) / steps) + 1
    return window_counts.prod() * math.prod(PEER_WINDOW)
