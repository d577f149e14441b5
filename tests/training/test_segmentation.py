"""Training of the outline network, on a synthetic data directory."""

from copy import deepcopy
from dataclasses import replace
from itertools import chain

import nibabel
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.spatial import KDTree
from torch.nn.functional import avg_pool3d

from srrl_app.cohort.membership import Person, TrainingMembership
from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.model.bundle import load_bundle
from srrl_app.model.config import BINARY_HEAD_COUNT, HEAD_NAMES, EncoderShape
from srrl_app.model.measurement import measure_sizes
from srrl_app.model.network import OutlineNetwork, build_input_channels
from srrl_app.scan.opening import open_scan
from srrl_app.scoring.result import Query
from srrl_app.scoring.scorer import Scorer
from srrl_app.training.device import DeviceConfig
from srrl_app.training.segmentation import examples, recipe, volumes
from srrl_app.training.segmentation.examples import ExampleSampler, Mixture, count_pairs
from srrl_app.training.segmentation.losses import LossWeights, compute_loss
from srrl_app.training.segmentation.mosaics import join_crops, predict_batch, split_mosaics
from srrl_app.training.muon import Muon
from srrl_app.training.segmentation.negatives import sample_negative_points
from srrl_app.training.segmentation.sizes import measure_batch_sizes
from srrl_app.training.segmentation.targets import compute_reader_targets
from srrl_app.training.segmentation.trainer import Schedule, train_network
from srrl_app.vocabulary import Case
from tests.training.cohorts import save_table, simulate_measurements

SHAPE = EncoderShape((8, 16, 16, 16), 4, 2, stem_pool=False)
RECIPE = recipe.Recipe(SHAPE, (Schedule(2, 3, mixture=Mixture(4, 8)),) * 2)
CPU = DeviceConfig.from_name("cpu", 0)
SCAN_VOXELS = 100  # the smallest volume that `sample_negative_points` treats as a whole scan
NEIGHBOR_LPS, NEIGHBOR_RADIUS_MM = (10, -8, 6), 4
DISPUTED_LPS = (-5, -12, -12)
NODULE_ROW = {
    "long_axis_mm": 16.0,
    "short_axis_mm": 9.0,
    "volume_mm3": 900.0,
    "attenuation": "solid",
    "spiculated": 0,
    "calcified": 0,
    "suspicion": 4.0,
    "readers_texture": "5 5 5",
    "readers_spiculation": "1 1 1",
    "readers_lobulation": "1 2 3",
    "readers_margin": "5 4 3",
    "readers_calcification": "6 6 6",
    "readers_suspicion": "4 4 1",
}


def generate_chest(voxels):
    """Return HU [x, y, z] and the mask of a central nodule that has no symmetry."""
    hu = np.full((voxels,) * 3, 40, np.int16)
    hu[14:-6, 6:-6] = -850
    hu[6:11, 6:20] = 900
    for offset in (-14, 14):
        hu[-15:-12, voxels // 2 + offset - 1 : voxels // 2 + offset + 2] = 100  # a vessel
    mask, center = np.zeros(hu.shape, bool), voxels // 2
    mask[center - 6 : center + 9, center - 4 : center + 3, center - 3 : center + 4] = True
    mask[center - 6 : center, center - 4 : center + 8, center - 3 : center + 8] = True
    return np.where(mask, 30, hu), mask


def write_nifti(values, path):
    """Write 1 mm voxels whose axes follow LPS, with the origin at the central voxel."""
    index_to_lps = nibabel.affines.from_matvec(np.eye(3), [-(len(values) // 2)] * 3)
    affine = np.diag([-1, -1, 1, 1]) @ index_to_lps
    nibabel.Nifti1Image(values.astype(np.int16), affine).to_filename(path)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """One person in each fold, a second nodule of person 0, and whole scans in folds 1 and 4."""
    directory = tmp_path_factory.mktemp("dataset")
    for name in ("lidc", "nlst"):
        (directory / name).mkdir()
    hu, mask = generate_chest(volumes.NODULE_CUBE_VOXELS)
    write_nifti(hu, directory / "lidc/cube.nii")
    write_nifti(mask, directory / "lidc/mask.nii")
    origin = {"x": 0, "y": 0, "z": 0}
    row = NODULE_ROW | origin | {"scan": "cube.nii", "mask": "mask.nii", "nodule_id": "a"}
    rows = [row | {"person_id": f"lidc-{fold}", "fold": fold} for fold in range(5)]
    neighbor = dict(zip("xyz", NEIGHBOR_LPS, strict=True))
    rows.append(rows[0] | neighbor | {"nodule_id": "b", "long_axis_mm": 2 * NEIGHBOR_RADIUS_MM})
    save_table(pd.DataFrame(rows), directory / recipe.NODULE_TABLE)
    mark = dict(zip("xyz", DISPUTED_LPS, strict=True)) | {"nodule_id": "a", "diameter_mm": 4}
    save_table(pd.DataFrame([mark | {"kind": "disputed"}]), directory / "lidc/other-marks.csv")
    outcomes = simulate_measurements(100)
    outcomes["fold"] = pd.factorize(outcomes.person_id)[0] % 5
    save_table(outcomes, directory / recipe.OUTCOME_TABLE)
    spheres = [{"scan": f"fold-{f}.nii", "fold": f, **origin, "radius_mm": 12} for f in (1, 4)]
    for sphere in spheres:
        write_nifti(generate_chest(SCAN_VOXELS)[0], directory / sphere["scan"])
    table = save_table(pd.DataFrame(spheres), directory / "whole-scans.csv")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recipe, "WHOLE_SCAN_TABLE", table)
        patch.setattr(volumes, "WHOLE_SCAN_CUBE_VOXELS", SCAN_VOXELS)
        yield directory


@pytest.fixture(scope="module")
def nodules(dataset):
    return volumes.load_nodules(dataset / recipe.NODULE_TABLE, [0])


@pytest.fixture(scope="module")
def scans(dataset):
    return volumes.load_whole_scans(recipe.WHOLE_SCAN_TABLE, dataset, [1])


@pytest.fixture
def sampler(nodules, scans):
    torch.manual_seed(0)
    return ExampleSampler(nodules[:1], scans, CPU.device)


def compute_dice(first, second):
    return float(2 * (first & second).sum() / (first.sum() + second.sum()))


def test_sample_batches_with_augmentation_keeps_mask_aligned_with_image(
    nodules, scans, monkeypatch
):
    (nodule, _), volume = nodules, nodules[0].volume
    cube = replace(volume.cube, values=np.where(nodule.mask, 30, -850).astype(np.float32))
    negative_points = sample_negative_points(volume, 10, np.random.default_rng(0))
    monkeypatch.setattr(examples, "sample_negative_points", lambda *_: negative_points)
    torch.manual_seed(0)
    sampler = ExampleSampler(
        [replace(nodule, volume=replace(volume, cube=cube))], scans, CPU.device
    )
    [(batch, crops)], pair_count = sampler.sample_batches(Mixture(60, 16), 1), count_pairs(60)
    first, second = (batch.select_rows(torch.arange(pair_count) + n) for n in (0, pair_count))
    assert torch.equal(first.masks, second.masks)
    assert not torch.allclose(first.hu, second.hu, atol=50)
    for hu, mask in zip(torch.cat([first.hu, second.hu]), batch.masks, strict=False):
        assert compute_dice(hu > -410, mask > 0.5) > 0.85
    for hu, mask in zip(crops.hu[:12], crops.masks, strict=False):
        assert compute_dice(hu > -410, mask > 0.5) > 0.85
    # The targets follow the deformation, and keep the readers' ratio to the mask.
    volumes_mm3 = first.masks.sum((1, 2, 3)) * first.voxel_mm**3
    assert volumes_mm3.max() > 1.5 * volumes_mm3.min()
    ratios = first.targets[:, -1] / volumes_mm3
    assert ratios[~ratios.isnan()].numpy() == pytest.approx(900 / nodule.mask.sum(), rel=1e-3)
    assert ratios.isnan().sum() < pair_count / 2


def test_sample_batches_negatives_have_empty_mask_and_only_nodule_target(sampler):
    for hu, _, masks, targets in chain(*sampler.sample_batches(Mixture(48, 48), 2)):
        is_negative = targets[:, HEAD_NAMES.index("nodule")] == 0
        assert hu.isfinite().all()
        assert 4 < is_negative.sum() <= 16
        assert torch.equal(masks.flatten(1).sum(1) == 0, is_negative)
        assert targets[is_negative, 1:].isnan().all()


def test_sample_batches_with_size_exponent_favors_large_nodules_in_patches_only(nodules, scans):
    large, small = nodules[0], replace(nodules[1], row=nodules[1].row | {"readers_margin": "1"})
    torch.manual_seed(0)
    sampler = ExampleSampler([large, small], scans, CPU.device)
    [(patches, crops)] = sampler.sample_batches(Mixture(24, 32, size_exponent=12), 1)
    column = HEAD_NAMES.index("poorly_defined")
    assert not (patches.targets[:, column] == 1).any()
    assert (crops.targets[:, column] == 1).sum() > 4


def test_measure_batch_sizes_matches_scoring_measurement(sampler):
    [(patches, _)] = sampler.sample_batches(Mixture(24, 8), 1)
    batch = patches.select_rows(torch.arange(count_pairs(24)))
    pairs = zip(batch.masks.numpy(), batch.voxel_mm.tolist(), strict=True)
    expected = np.array([measure_sizes(*pair) for pair in pairs])
    actual = measure_batch_sizes(batch.masks, batch.voxel_mm).numpy()
    assert actual == pytest.approx(expected, rel=0.03)


def test_compute_loss_consistency_term_penalizes_only_differences_within_pair(sampler):
    [(batch, _)] = sampler.sample_batches(Mixture(3, 8), 1)
    logits, heads = (batch.masks - 0.5) * 10, torch.zeros(3, len(HEAD_NAMES))

    def compute_term():
        losses = [compute_loss(logits, heads, batch, LossWeights(consistency=w)) for w in (1, 0)]
        return losses[0] - losses[1]

    heads[2] += 1
    assert compute_term() == pytest.approx(0, abs=1e-6)
    heads[1, HEAD_NAMES.index("spiculated")] += 1
    assert compute_term() > 0.01


def test_split_mosaics_returns_each_crop_at_any_resolution():
    crops = torch.randn(16, 3, 4, 4, 4)
    mosaics = join_crops(crops)
    assert torch.equal(mosaics[1, :, :4, 4:, 4:], crops[8 + 0b011])
    assert torch.equal(split_mosaics(mosaics), crops)
    assert torch.allclose(split_mosaics(avg_pool3d(mosaics, 2)), avg_pool3d(crops, 2))


def test_predict_batch_gives_patches_the_outputs_of_inference(sampler):
    network, [batch] = OutlineNetwork(SHAPE).eval(), sampler.sample_batches(Mixture(3, 8), 1)
    patch_outputs, (crop_outlines, crop_heads) = predict_batch(network, batch)
    expected = network(batch.patches.hu[:, None], batch.patches.voxel_mm)
    torch.testing.assert_close(patch_outputs, expected)
    assert crop_outlines.shape == batch.crops.masks.shape
    assert crop_heads.shape == batch.crops.targets.shape


def test_build_input_channels_of_crop_equal_centre_of_patch():
    hu, centre = torch.randn(1, 1, 32, 32, 32) * 500, (..., *[slice(8, 24)] * 3)
    assert torch.equal(build_input_channels(hu[centre], 32), build_input_channels(hu, 32)[centre])


def test_compute_reader_targets_averages_consensus_and_votes():
    row = NODULE_ROW | {
        "attenuation": "part-solid",
        "readers_texture": "2 3 3 5",
        "spiculated": 1,
        "readers_spiculation": "1 5 5 5",
        "readers_calcification": "3 4 6 6",  # 4 is non-central, which is not a benign pattern
    }
    assert compute_reader_targets(row) == pytest.approx(
        {
            "nodule": 1,
            "subsolid": (1 + 3 / 4) / 2,
            "non_solid": (0 + 1 / 4) / 2,
            "spiculated": (1 + 3 / 4) / 2,
            "calcified": (0 + 1 / 4) / 2,
            "lobulated": 0.25,
            "poorly_defined": 0.25,
            "suspicion": 3.5,
            "long_axis_mm": 16,
            "short_axis_mm": 9,
            "volume_mm3": 900,
        }
    )


def sample_all_negatives_lps(volume):
    points = sample_negative_points(volume, 10**6, np.random.default_rng(0))
    assert points.keys() == {"lung", "vessel", "soft tissue", "bone", "border"}
    return np.concatenate(list(points.values()))[:, ::-1] + volume.cube.origin_lps_mm


def test_sample_negative_points_in_cube_avoids_own_and_neighboring_nodule(nodules):
    points = sample_all_negatives_lps(nodules[0].volume)
    mask_points = np.argwhere(generate_chest(50)[1]) - 25
    assert KDTree(mask_points).query(points)[0].min() == pytest.approx(6, abs=0.2)
    neighbor_distance = np.linalg.norm(points - NEIGHBOR_LPS, axis=1) - NEIGHBOR_RADIUS_MM
    assert neighbor_distance.min() == pytest.approx(6, abs=0.2)
    assert np.linalg.norm(points - DISPUTED_LPS, axis=1).min() == pytest.approx(2 + 6, abs=0.2)


def test_sample_negative_points_in_whole_scan_avoids_bounding_sphere(scans):
    distance = np.linalg.norm(sample_all_negatives_lps(scans[0]), axis=1) - 12
    assert distance.min() == pytest.approx(6, abs=0.2)


@pytest.mark.parametrize("shape", [(8, 4, 3, 3, 3), (32, 8, 1, 1, 1)])
def test_muon_step_with_ill_conditioned_gradient_applies_orthogonal_update(shape):
    torch.manual_seed(0)
    kernel = torch.zeros(shape)
    left, _, right = torch.linalg.svd(torch.randn(shape).flatten(1), full_matrices=False)
    kernel.grad = (left * torch.logspace(0, 2, 8) @ right).reshape(shape)
    Muon([kernel], weight_decay=0).step(learning_rate=torch.tensor(1.0))
    update = -kernel.flatten(1) / (0.2 * max(kernel.flatten(1).shape) ** 0.5)
    assert (left.T @ update @ right.T).numpy() == pytest.approx(np.eye(8), abs=0.35)


def test_train_network_on_fixed_batch_lowers_outline_and_head_losses(sampler, monkeypatch):
    network = OutlineNetwork(SHAPE)
    [batch] = sampler.sample_batches(Mixture(3, 8), 1)
    monkeypatch.setattr(sampler, "sample_batches", lambda *_: [batch])

    @torch.no_grad()
    def compute_losses():
        losses, outputs = [], predict_batch(network.train(), batch)  # running statistics lag
        for (outlines, heads), (_, _, masks, targets) in zip(outputs, batch, strict=True):
            head_errors = (heads.sigmoid() - targets)[:, :BINARY_HEAD_COUNT]
            losses += [(outlines.sigmoid() - masks).square().mean(), head_errors.square().nanmean()]
        return torch.stack(losses)

    initial_losses, initial_network = compute_losses(), deepcopy(network)
    train_network(network, sampler, Schedule(20, 20, learning_rate=0.08), CPU)
    assert (compute_losses() < initial_losses / 2).all()
    pairs = zip(network.parameters(), initial_network.parameters(), strict=True)
    assert not any(torch.allclose(trained, initial) for trained, initial in pairs)


@pytest.fixture(scope="module")
def stage_inputs(dataset):
    """Run the recipe, and return the nodule folds and scan names that each stage sampled from."""
    inputs = []

    def create_sampler(nodules, scans, *arguments):
        inputs.append(({n.row["fold"] for n in nodules}, {scan.path.stem for scan in scans}))
        return ExampleSampler(nodules, scans, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recipe, "ExampleSampler", create_sampler)
        recipe.run_recipe(dataset, dataset / "held-out", dataset / "final", RECIPE)
    return inputs


def test_run_recipe_held_out_bundle_excludes_fold_4(dataset, stage_inputs):
    assert stage_inputs == [({0, 1, 2, 3}, {"fold-1"}), ({0, 1, 2, 3, 4}, {"fold-1", "fold-4"})]
    for name, folds in {"held-out": [0, 1, 2, 3], "final": [0, 1, 2, 3, 4]}.items():
        training = load_bundle(dataset / name).bundle.training
        membership = TrainingMembership(training)
        assert training["outline_network"]["folds"] == folds
        assert training["value_function"]["folds"] == folds
        assert [fold for fold in range(5) if membership.has_id(Person(f"lidc-{fold}"))] == folds


def test_run_recipe_writes_bundle_that_loads_and_scores(dataset, stage_inputs):
    scorer = Scorer.load(dataset / "final")
    queries = [Query(None, Case(long_axis_mm=size, attenuation="solid")) for size in (5, 20)]
    small, large = scorer.score(None, queries)
    assert 0 < small.score < large.score < 1
    # Four steps do not learn to segment, so only require that the exported graph runs.
    (click,) = scorer.score(open_scan(dataset / "lidc/cube.nii"), [Query((0, 0, 0))])
    assert click.status != "refused"


def test_run_recipe_with_existing_held_out_bundle_trains_only_on_all_folds(
    dataset, stage_inputs, tmp_path, monkeypatch
):
    trained_folds = []
    monkeypatch.setattr(recipe, "_train_bundle", lambda _, folds, *__: trained_folds.append(folds))
    recipe.run_recipe(dataset, dataset / "held-out", tmp_path / "output", RECIPE)
    assert trained_folds == [(0, 1, 2, 3, 4)]


@pytest.mark.parametrize(("name", "seed"), [("final", 0), ("held-out", 1)])
def test_run_recipe_with_held_out_bundle_of_other_folds_or_recipe_raises(
    dataset, stage_inputs, tmp_path, name, seed
):
    with pytest.raises(SrrlError, match="not trained by this recipe"):
        recipe.run_recipe(dataset, dataset / name, tmp_path / "output", replace(RECIPE, seed=seed))


def test_run_recipe_with_existing_output_raises_before_training(dataset, tmp_path):
    with pytest.raises(SrrlError) as error:
        recipe.run_recipe(dataset, tmp_path / "held-out", tmp_path, RECIPE)
    assert error.value.code == ErrorCode.OUTPUT_EXISTS
    assert not any(tmp_path.iterdir())


def test_run_recipe_without_nodule_table_raises_not_found(tmp_path):
    with pytest.raises(SrrlError) as error:
        recipe.run_recipe(tmp_path, tmp_path / "held-out", tmp_path / "output", RECIPE)
    assert error.value.code == ErrorCode.NOT_FOUND
    assert error.value.fields == {"file": "lidc/nodules.csv"}
