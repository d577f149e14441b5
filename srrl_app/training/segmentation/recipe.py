"""Train the shipped bundle from the public tables."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import torch

from srrl_app.cohort.membership import Person
from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.filesystem import require_accessible, require_replaceable
from srrl_app.model.bundle import OutlineSettings, load_bundle, save_bundle
from srrl_app.model.config import PATCH_VOXELS, EncoderShape
from srrl_app.model.network import OutlineNetwork
from srrl_app.model.runtime import compile_onnx_network
from srrl_app.model.segmentation import segment_nodule
from srrl_app.model.state import RATED_COLUMNS, transform_size
from srrl_app.model.value_function import SIZE_KNOTS
from srrl_app.model.weights import save_network
from srrl_app.scan.opening import open_scan
from srrl_app.scoring.scorer import create_patch_sampler
from srrl_app.training.device import DeviceConfig
from srrl_app.training.recipes.shipped import OUTCOME_TABLE, fit_shipped_bundle
from srrl_app.training.segmentation.examples import ExampleSampler, Mixture
from srrl_app.training.segmentation.losses import LossWeights
from srrl_app.training.segmentation.trainer import Schedule, train_network
from srrl_app.training.segmentation.volumes import (
    OTHER_MARKS_NAME,
    Nodule,
    load_nodules,
    load_whole_scans,
)

DESIGN_FOLDS, ALL_FOLDS = (0, 1, 2, 3), (0, 1, 2, 3, 4)
NODULE_TABLE = Path("lidc/nodules.csv")
WHOLE_SCAN_TABLE = Path(__file__).with_name("whole-scans.csv")
_QUANTILES = (np.arange(25) + 0.5) / 25


@dataclass(frozen=True)
class Recipe:
    """The field names are keys of bundle.json."""

    shape: EncoderShape = field(default=EncoderShape((16, 32, 64, 64), 4, 2, stem_pool=False))
    stages: tuple[Schedule, ...] = (
        # Mostly crops, which are the cheapest way to learn outlines.
        Schedule(2600, decay_steps=3800),
        # Then what no crop holds: large nodules, and simulated spicules.
        Schedule(
            1300,
            decay_steps=1300,
            learning_rate=1.5e-3,
            mixture=Mixture(12, 24, size_exponent=1.0, phantom_weight=0.45),
            patch_weight=1.0,
            loss_weights=LossWeights(ratings=2.0),
        ),
    )
    seed: int = 0


def run_recipe(data_directory: Path, held_out: Path | None, output: Path, recipe: Recipe) -> None:
    """Train `held_out` on `DESIGN_FOLDS`, unless it exists, and `output` on `ALL_FOLDS`."""
    for table in (NODULE_TABLE, NODULE_TABLE.with_name(OTHER_MARKS_NAME), OUTCOME_TABLE):
        require_accessible(data_directory / table)
        if not (data_directory / table).is_file():
            message = f"{data_directory} has no {table}. See docs/data.md."
            raise SrrlError(ErrorCode.NOT_FOUND, message, file=str(table))
    require_replaceable(output, ErrorCode.OUTPUT_EXISTS)
    if held_out and held_out.resolve() == output.resolve():
        message = f"--held-out and --out are both {output}. Give two directories."
        raise SrrlError(ErrorCode.OUTPUT_EXISTS, message)
    if held_out and held_out.exists():
        _require_held_out_bundle(held_out, recipe)
    elif held_out:
        _train_bundle(data_directory, DESIGN_FOLDS, recipe, held_out)
    _train_bundle(data_directory, ALL_FOLDS, recipe, output)


def _require_held_out_bundle(directory: Path, recipe: Recipe) -> None:
    """The held-out figures describe the shipped model only if one recipe trained both."""
    record = load_bundle(directory).bundle.training.get("outline_network", {})
    expected = {"folds": DESIGN_FOLDS, "recipe": asdict(recipe)}
    if {key: record.get(key) for key in expected} != json.loads(json.dumps(expected)):
        message = f"{directory} was not trained by this recipe on folds 0 to 3. Give a new path."
        raise SrrlError(ErrorCode.OUTPUT_EXISTS, message)


def _train_bundle(data_directory: Path, folds: Sequence[int], recipe: Recipe, output: Path) -> None:
    config = DeviceConfig.from_name(None, 0)
    torch.manual_seed(recipe.seed)
    network = OutlineNetwork(recipe.shape)
    nodules = load_nodules(data_directory / NODULE_TABLE, folds)
    scans = load_whole_scans(WHOLE_SCAN_TABLE, data_directory, folds)
    sampler = ExampleSampler(nodules, scans, config.device)
    for schedule in recipe.stages:
        network = train_network(network, sampler, schedule, config)
    write_bundle(network, nodules, data_directory, recipe, output)


def write_bundle(
    network: OutlineNetwork,
    nodules: list[Nodule],
    data_directory: Path,
    recipe: Recipe,
    output: Path,
) -> None:
    """Fit the value function on the folds of `nodules`, and save it with `network`."""
    folds = sorted({nodule.row["fold"] for nodule in nodules})
    record = {
        "data": "LIDC-IDRI nodules, outlined and rated by its radiologists",
        "folds": folds,
        "nodules": len(nodules),
        "recipe": asdict(recipe),
    }
    people = [Person(nodule.row["person_id"]) for nodule in nodules]
    with tempfile.TemporaryDirectory() as temporary_directory:
        files = save_network(network, Path(temporary_directory), PATCH_VOXELS)
        outline = OutlineSettings(recipe.shape, _compute_head_quantiles(files[0], nodules))
        save_bundle(
            fit_shipped_bundle(data_directory, outline, record, people, folds), output, files
        )


def _compute_head_quantiles(graph: Path, nodules: list[Nodule]) -> dict[str, list[list[float]]]:
    """Return quantiles of each rated head's logits, weighted by distance to each size knot."""
    network = compile_onnx_network(graph, threads=None)
    logits = []
    for nodule in nodules:
        sampler, row = create_patch_sampler(open_scan(nodule.volume.path)), nodule.row
        logits.append(segment_nodule(network, sampler, (row["x"], row["y"], row["z"])).rated_logits)
    sizes = transform_size(np.array([nodule.row["long_axis_mm"] for nodule in nodules]))
    weights = np.exp(-(((sizes - SIZE_KNOTS[:, None]) / 0.12) ** 2) / 2)
    quantiles = {}
    for name in RATED_COLUMNS:
        values = [by_head[name] for by_head in logits]
        rows = [np.quantile(values, _QUANTILES, weights=w, method="inverted_cdf") for w in weights]
        quantiles[name] = np.round(rows, 2).tolist()
    return quantiles
