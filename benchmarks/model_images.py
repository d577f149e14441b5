"""The model card's image metrics: `python -m benchmarks.model_images DATA --model BUNDLE`.

BUNDLE must be the recipe's held-out bundle: folds that its network was trained on are rejected.
"""

import argparse
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial.distance import pdist

from srrl_app.evaluation.statistics.bootstrap import bootstrap_by_person, create_auc_statistic
from srrl_app.model.bundle import OUTLINE_NETWORK
from srrl_app.model.runtime import create_network_runner
from srrl_app.model.segmentation import segment_nodule
from srrl_app.scan.arrays import ArrayScan
from srrl_app.scan.base import Scan
from srrl_app.scan.cube import rasterize_outline
from srrl_app.scan.opening import open_scan
from srrl_app.scoring.result import Query
from srrl_app.scoring.scorer import Scorer, create_patch_sampler
from srrl_app.spatial.affine import Floats, as_point, build_affine
from srrl_app.spatial.grid import Cube
from srrl_app.training.segmentation import recipe
from srrl_app.training.segmentation.negatives import sample_negative_points
from srrl_app.training.segmentation.volumes import (
    Nodule,
    Volume,
    convert_cube_index_to_lps,
    load_nodules,
    load_whole_scans,
)
from srrl_app.vocabulary import Case, Point

MAX_CLICK_OFFSET_MM = 2.0
INSIDE_CLICK_COUNT = 3  # at random voxels of the readers' mask
THICK_SLICE_MM = 3


def evaluate_nodules(
    scorer: Scorer, nodules: list[Nodule], rng: np.random.Generator
) -> pd.DataFrame:
    """Return one row per nodule. A false negative has a Dice of 0 and a long axis of 0."""
    table = pd.DataFrame(_evaluate_nodule(scorer, nodule, rng) for nodule in nodules)
    bias_mm = table.model_long_axis_mm - table.long_axis_mm
    difference_mm = (table.model_long_axis_mm - table.chord_mm).abs()
    return table.assign(
        bias_mm=bias_mm,
        error_mm=bias_mm.abs(),
        differs_from_chord=(difference_mm > 2) & (difference_mm > 0.15 * table.chord_mm),
    )


def _evaluate_nodule(scorer: Scorer, nodule: Nodule, rng: np.random.Generator) -> dict[str, Any]:
    scan, click = open_scan(nodule.volume.path), _sample_click(nodule, rng)
    prediction = scorer.segment_nodule(scan, click)
    voxels = rng.choice(np.argwhere(nodule.mask), INSIDE_CLICK_COUNT)
    clicks = [click, *(convert_cube_index_to_lps(nodule.volume.cube, voxel) for voxel in voxels)]
    queries = [Query(point, Case(calcified=False)) for point in clicks]
    results = scorer.score(scan, queries)
    (thick_result,) = scorer.score(_simulate_thick_slices(nodule.volume.cube, rng), queries[:1])
    scores = [result.score for result in results]
    points = _find_outline_points(scan, prediction.outline)
    return (
        nodule.row
        | {f"head_{name}": value for name, value in prediction.heads.items()}
        | {
            "dice": _compute_dice(nodule, points) * prediction.is_nodule,
            "chord_mm": _measure_chord_mm(points) if prediction.is_nodule else np.nan,
            "model_long_axis_mm": prediction.long_axis_mm,
            "model_attenuation": prediction.attenuation,
            "is_attenuation_listed": nodule.row["attenuation"]
            in (prediction.attenuation, *prediction.alternative_attenuations),
            "is_attenuation_uncertain": bool(prediction.alternative_attenuations),
            "model_calcified": prediction.is_nodule and prediction.calcified,
            "missed": not prediction.is_nodule,
            "has_one_outline": len({(r.centre_lps, r.case.volume_mm3) for r in results}) == 1,
            "is_repeatable": None not in scores and np.ptp(scores) < 0.02,
            "changes_tier": thick_result.tier != results[0].tier,
        }
    )


def _simulate_thick_slices(cube: Cube, rng: np.random.Generator) -> Scan:
    """Average the cube's 1 mm slices in groups of `THICK_SLICE_MM`, from a random first slice."""
    start = rng.integers(THICK_SLICE_MM)
    slices = sliding_window_view(cube.values, THICK_SLICE_MM, 0)[start::THICK_SLICE_MM].mean(-1)
    origin = np.add(cube.origin_lps_mm, (0, 0, start + (THICK_SLICE_MM - 1) / 2))
    return ArrayScan(slices, build_affine(np.diag([1.0, 1.0, THICK_SLICE_MM]), origin))


def evaluate_negatives(
    scorer: Scorer, volumes: Sequence[Volume], max_count: int, rng: np.random.Generator
) -> pd.DataFrame:
    """Return one row per click without a nodule. An offset of 1 mm keeps a click on its vessel."""
    rows = []
    for volume in volumes:
        scan = open_scan(volume.path)
        for kind, indices in sample_negative_points(volume, max_count, rng).items():
            for index in indices:
                click = convert_cube_index_to_lps(volume.cube, index + sample_offset_mm(1.0, rng))
                if scan.geometry.contains_points(click):
                    is_nodule = scorer.segment_nodule(scan, click).is_nodule
                    rows.append({"kind": kind, "rejected": not is_nodule})
    return pd.DataFrame(rows).assign(person_id=range(len(rows)))


def _sample_click(nodule: Nodule, rng: np.random.Generator) -> Point:
    centre = [nodule.row[axis] for axis in "xyz"]
    return as_point(centre + sample_offset_mm(MAX_CLICK_OFFSET_MM, rng))


def sample_offset_mm(radius_mm: float, rng: np.random.Generator) -> Floats:
    """Return a point sampled uniformly from the interior of a sphere."""
    direction = rng.standard_normal(3)
    return np.asarray(direction / np.linalg.norm(direction) * radius_mm * np.cbrt(rng.random()))


def _find_outline_points(scan: Scan, outline: Cube) -> Floats:
    """Return the voxel centres of the exported mask."""
    mask, start_ijk = rasterize_outline(outline, scan.geometry)
    return scan.geometry.index_to_lps(np.argwhere(mask)[:, ::-1] + start_ijk)


def _compute_dice(nodule: Nodule, points: Floats) -> float:
    x, y, z = np.rint(points - nodule.volume.cube.origin_lps_mm).astype(int).T
    return float(2 * nodule.mask[z, y, x].sum() / (len(points) + nodule.mask.sum()))


def _measure_chord_mm(points: Floats) -> float:
    """Return the longest chord in a slice of 1 mm voxels, between their outer edges."""
    slices = (points[points[:, 2] == z] for z in set(points[:, 2]))
    return float(max(pdist(centres).max(initial=0) for centres in slices)) + 1


def _format_mean(table: pd.DataFrame, column: str, format_spec: str) -> str:
    values, strata = table[column].to_numpy(float), np.zeros(len(table), bool)
    return _format_bootstrap(
        lambda weights: weights @ values / weights.sum(1), table, strata, format_spec
    )


def _format_auc(table: pd.DataFrame, column: str, is_positive: pd.Series) -> str:
    labels = is_positive.to_numpy(bool)
    if min(labels.sum(), (~labels).sum()) < 3:
        return "too few"
    statistic = create_auc_statistic(table[column].to_numpy(float), labels)
    return _format_bootstrap(statistic, table, labels, ".3f")


def _format_bootstrap(statistic: Any, table: pd.DataFrame, strata: Any, spec: str) -> str:
    estimate = bootstrap_by_person(statistic, pd.factorize(table.person_id)[0], strata)
    return f"{estimate.value:{spec}} ({estimate.low:{spec}} to {estimate.high:{spec}})"


def _format_suspicion_auc(table: pd.DataFrame, column: str) -> str:
    determinate = table[table.suspicion != 3]
    return _format_auc(determinate, column, determinate.suspicion > 3)


def iter_summary_rows(table: pd.DataFrame) -> Iterator[tuple[str, str]]:
    suspicious = table[table.suspicion >= 4]
    is_falsely_calcified = suspicious.model_calcified & (suspicious.calcified == 0)
    yield "Dice", _format_mean(table, "dice", ".3f")
    yield "Long-axis error, mm", _format_mean(table, "error_mm", ".2f")
    yield "Suspicion AUC", _format_suspicion_auc(table, "head_suspicion")
    yield "Suspicion AUC of the readers' long axis", _format_suspicion_auc(table, "long_axis_mm")
    yield "Subsolid AUC", _format_auc(table, "head_subsolid", table.attenuation != "solid")
    yield "Spiculated AUC", _format_auc(table, "head_spiculated", table.spiculated == 1)
    yield "Calcified AUC", _format_auc(table, "head_calcified", table.calcified == 1)
    miss_rate = _format_mean(table, "missed", ".1%")
    yield "no_nodule", f"{table.missed.sum()} of {len(table)}, {miss_rate}"
    yield "no_nodule, suspicion 4 or more", f"{suspicious.missed.sum()} of {len(suspicious)}"
    yield "calcified against the readers, suspicion 4 or more", f"{is_falsely_calcified.sum()}"
    confusion = pd.crosstab(table.calcified, table.model_calcified)
    yield "calcified, by readers then model", f"{confusion.to_numpy().tolist()}"
    confusion = pd.crosstab(table.attenuation, table.model_attenuation)
    yield "attenuation, by readers then model", f"{confusion.to_dict('index')}"
    for label, column in (
        ("Attenuation has an alternative", "is_attenuation_uncertain"),
        ("The readers' attenuation is the model's or an alternative", "is_attenuation_listed"),
        ("Long axis differs from the mask's chord by over 2 mm and 15%", "differs_from_chord"),
        (f"Identical outline over {INSIDE_CLICK_COUNT + 1} clicks", "has_one_outline"),
        ("Score range under 0.02 over those clicks", "is_repeatable"),
        (f"Tier changes at {THICK_SLICE_MM} mm slices", "changes_tier"),
    ):
        yield label, f"{table[column].sum()} of {len(table)}, {_format_mean(table, column, '.1%')}"


def iter_subgroup_rows(table: pd.DataFrame) -> Iterator[tuple[str, ...]]:
    size_bins = pd.cut(table.long_axis_mm, [0, 6, 10, 20, 99], right=False)
    slice_bins = pd.cut(table.source_slice_mm, [0, 1.5, 3])
    for name, key in (("long axis", size_bins), ("", table.attenuation), ("slice", slice_bins)):
        for level, group in table.groupby(key, observed=True):
            yield (
                f"{name} {level}",
                str(len(group)),
                _format_mean(group, "dice", ".2f"),
                _format_mean(group, "error_mm", ".2f"),
                _format_mean(group, "bias_mm", "+.2f"),
                _format_suspicion_auc(group, "head_suspicion"),
                str(group.missed.sum()),
                f"{group.is_repeatable.mean():.0%}",
            )


def time_network(scorer: Scorer, nodules: list[Nodule]) -> str:
    """Summarize the inference time per click in ms, summed over the click's forward passes."""
    network = create_network_runner(scorer.stored, OUTLINE_NETWORK, "cpu", None)
    rng = np.random.default_rng(0)
    times_ms: list[float] = []

    def run_timed_network(*inputs: Any) -> Any:
        start_time = time.perf_counter()
        outputs = network(*inputs)
        times_ms[-1] += (time.perf_counter() - start_time) * 1000
        return outputs

    for nodule in nodules:
        times_ms.append(0)
        sampler = create_patch_sampler(open_scan(nodule.volume.path))
        segment_nodule(run_timed_network, sampler, _sample_click(nodule, rng))
    return f"mean {np.mean(times_ms):.1f}, 95th percentile {np.percentile(times_ms, 95):.1f}"


def _print_rows(rows: Iterable[Sequence[str]]) -> None:
    print("\n".join(f"| {' | '.join(row)} |" for row in rows), end="\n\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--folds", type=int, nargs="+", default=[4])
    arguments = parser.parse_args()
    scorer, rng = Scorer.load(arguments.model), np.random.default_rng(0)
    if overlap := set(arguments.folds) & set(scorer.bundle.training["outline_network"]["folds"]):
        parser.error(f"the network of --model was trained on folds {sorted(overlap)}")

    nodules = load_nodules(arguments.data / recipe.NODULE_TABLE, arguments.folds)
    _print_rows([("Network time, ms", time_network(scorer, nodules))])
    table = evaluate_nodules(scorer, nodules, rng)
    _print_rows(iter_summary_rows(table))
    _print_rows(iter_subgroup_rows(table))
    scans = load_whole_scans(recipe.WHOLE_SCAN_TABLE, arguments.data, arguments.folds)
    cubes = [nodule.volume for nodule in nodules]
    for name, volumes, max_count in (("whole scan", scans, 250), ("cubes", cubes, 1)):
        if volumes:
            groups = evaluate_negatives(scorer, volumes, max_count, rng).groupby("kind")
            _print_rows(
                (name, str(kind), str(len(rows)), _format_mean(rows, "rejected", ".1%"))
                for kind, rows in groups
            )
    worst = [table.nsmallest(6, "dice"), table.nlargest(6, "error_mm"), table[table.missed]]
    columns = ["nodule_id", "long_axis_mm", "model_long_axis_mm", "attenuation", "suspicion"]
    columns += ["dice", "readers_dice", "missed"]
    print(pd.concat(worst).drop_duplicates("nodule_id")[columns].round(2).to_string(index=False))


if __name__ == "__main__":
    main()
