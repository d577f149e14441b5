"""Train both of the detector's networks, and write them into a copy of a bundle."""

import copy
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import torch

from srrl_app.errors import ErrorCode
from srrl_app.filesystem import require_replaceable
from srrl_app.model.bundle import (
    DETECTOR_NETWORKS,
    StoredBundle,
    get_network_paths,
    list_network_files,
    save_bundle,
)
from srrl_app.model.config import PATCH_VOXELS, DetectorSettings
from srrl_app.model.detector_network import DetectorNetwork
from srrl_app.model.weights import export_graph
from srrl_app.training.detection.trainer import Stage, train_stage
from srrl_app.training.detection.volumes import load_training_volumes
from srrl_app.training.device import DeviceConfig


@dataclass(frozen=True)
class DetectorRecipe:
    """The field names are keys of bundle.json."""

    widths: tuple[int, int, int] = (16, 48, 96)
    verifier: Stage = field(default=Stage(3200, 4e-3, (0.06, 0.2, 0.45, 0.7), shifts_mosaics=False))
    proposer: Stage = field(default=Stage(600, 2e-3, (0.2,), shifts_mosaics=True))  # starts from it
    logit_offset: float = -2.5
    min_confidence: float = 0.5
    seed: int = 0


def train_detector(
    data_directory: Path,
    test_fold: int | None,
    recipe: DetectorRecipe,
    base: StoredBundle,
    output: Path,
    config: DeviceConfig,
) -> None:
    require_replaceable(output, ErrorCode.OUTPUT_EXISTS)
    volumes = [v for v in load_training_volumes(data_directory) if v.fold != test_fold]
    torch.manual_seed(recipe.seed)
    verifier = train_stage(DetectorNetwork(recipe.widths), recipe.verifier, volumes, config)
    torch.manual_seed(recipe.seed)
    proposer = train_stage(copy.deepcopy(verifier), recipe.proposer, volumes, config)
    folds = sorted({volume.fold for volume in volumes})
    write_detector_bundle((proposer, verifier), folds, recipe, base, output)


def write_detector_bundle(
    networks: Sequence[DetectorNetwork],
    folds: Sequence[int],
    recipe: DetectorRecipe,
    base: StoredBundle,
    output: Path,
) -> None:
    record = {
        "data": "LIDC-IDRI nodules and whole lungs, marked by its radiologists",
        "folds": folds,
        "recipe": asdict(recipe),
    }
    bundle = replace(
        base.bundle,
        detector=DetectorSettings(
            recipe.proposer.voxel_mm, recipe.logit_offset, recipe.min_confidence
        ),
        training=base.bundle.training | {"detector": record},
    )
    files = list_network_files(replace(bundle, detector=None), base.directory)
    inputs = (torch.zeros(1, 1, *[PATCH_VOXELS] * 3),)
    any_shape = ({axis: 8 * torch.export.Dim(f"axis_{axis}") for axis in (2, 3, 4)},)
    with tempfile.TemporaryDirectory() as directory:
        paths = [get_network_paths(Path(directory), name)[0] for name in DETECTOR_NETWORKS]
        export_graph(networks[0], inputs, paths[0], dynamic_shapes=any_shape)
        export_graph(networks[1], inputs, paths[1])
        save_bundle(bundle, output, files + paths)
