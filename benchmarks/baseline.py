"""The baseline: read the whole scan with SimpleITK, cut one patch, and run a 2D ResNet-18.

    python benchmarks/baseline.py SCAN X Y Z

This is the method of the LUNA25 challenge's starter model, in its best case: it imports only torch
and SimpleITK, loads no weights (random ones run equally fast), gets a directory with one series,
and computes no outline or measurements.
"""

import sys
from pathlib import Path

import SimpleITK
import torch
from torch import nn

PATCH_PIXELS, PATCH_MM = 64, 50.0


def build_conv_norm(in_channels, out_channels, kernel, stride=1):
    convolution = nn.Conv2d(in_channels, out_channels, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels))


class ResidualBlock(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        stride = out_channels // in_channels
        self.conv1 = build_conv_norm(in_channels, out_channels, 3, stride)
        self.conv2 = build_conv_norm(out_channels, out_channels, 3)
        self.shortcut = nn.Identity()
        if stride > 1:
            self.shortcut = build_conv_norm(in_channels, out_channels, 1, stride)

    def forward(self, features):
        return (self.conv2(self.conv1(features).relu()) + self.shortcut(features)).relu()


def build_resnet18():
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = [build_conv_norm(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1)]
    return nn.Sequential(
        *stem, *map(ResidualBlock, widths[:-1], widths[1:], strict=True), *head
    ).eval()


def read_scan(path):
    if not Path(path).is_dir():
        return SimpleITK.ReadImage(str(path))
    return SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(path)))


def score_point(network, path, point_lps):
    x, y, z = point_lps
    patch = SimpleITK.Resample(
        read_scan(path),
        size=(PATCH_PIXELS, PATCH_PIXELS, 1),
        outputOrigin=(x - PATCH_MM / 2, y - PATCH_MM / 2, z),
        outputSpacing=(PATCH_MM / PATCH_PIXELS,) * 3,
        outputDirection=(1, 0, 0, 0, 1, 0, 0, 0, 1),
        outputPixelType=SimpleITK.sitkFloat32,
    )
    pixels = (torch.from_numpy(SimpleITK.GetArrayFromImage(patch)).clamp(-1000, 400) + 1000) / 1400
    with torch.inference_mode():
        return network(pixels.expand(1, 3, -1, -1)).sigmoid().item()


if __name__ == "__main__":
    print(score_point(build_resnet18(), sys.argv[1], map(float, sys.argv[2:])))
