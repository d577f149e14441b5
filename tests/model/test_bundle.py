import json
import shutil

import numpy as np
import pytest

from srrl_app.errors import SrrlError
from srrl_app.model.bundle import (
    FORMAT_VERSION,
    OUTLINE_NETWORK,
    SHIPPED_DIRECTORY,
    list_network_files,
    load_bundle,
    save_bundle,
)
from srrl_app.model.runtime import wrap_torch_network
from srrl_app.model.segmentation import segment_nodule
from srrl_app.model.weights import load_network
from srrl_app.scoring.scorer import Scorer, create_patch_sampler
from tests.scoring.scenes import CENTRE, create_sphere_scan, create_uniform_lung

FILES = sorted(file.name for file in SHIPPED_DIRECTORY.iterdir())


@pytest.fixture
def bundle_copy(tmp_path):
    return shutil.copytree(SHIPPED_DIRECTORY, tmp_path / "bundle")


def test_shipped_bundle_is_small_and_contains_no_pickle():
    assert {name.rpartition(".")[2] for name in FILES} == {"json", "onnx", "safetensors"}
    assert sum((SHIPPED_DIRECTORY / name).stat().st_size for name in FILES) < 25e6


def test_save_bundle_round_trips(tmp_path):
    stored = load_bundle()
    save_bundle(
        stored.bundle, tmp_path / "again", list_network_files(stored.bundle, stored.directory)
    )
    assert load_bundle(tmp_path / "again").sha256 == stored.sha256


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("damage", ["missing", "truncated", "one byte changed"])
def test_load_bundle_rejects_any_damaged_file(bundle_copy, name, damage):
    content = bytearray((bundle_copy / name).read_bytes())
    (bundle_copy / name).unlink()
    content[len(content) // 2] ^= 1
    if damage != "missing":
        (bundle_copy / name).write_bytes(content[:100] if damage == "truncated" else content)
    with pytest.raises(SrrlError) as raised:
        load_bundle(bundle_copy)
    assert raised.value.code == "bad_bundle"


def test_load_bundle_rejects_newer_format(bundle_copy):
    (bundle_copy / "bundle.json").write_text(json.dumps({"format_version": FORMAT_VERSION + 1}))
    with pytest.raises(SrrlError, check=lambda error: error.code == "newer_bundle"):
        load_bundle(bundle_copy)


def test_onnx_and_torch_networks_give_same_segmentation(scorer):
    """The torch side is the code that a GPU runs."""
    scan = create_sphere_scan(create_uniform_lung(64), 11)
    network = wrap_torch_network(load_network(scorer.stored, OUTLINE_NETWORK), "cpu")
    by_torch, by_openvino = (
        segment_nodule(network, create_patch_sampler(scan), CENTRE),
        scorer.segment_nodule(scan, CENTRE),
    )
    assert by_openvino.long_axis_mm == pytest.approx(by_torch.long_axis_mm, abs=0.01)
    assert by_openvino.heads == pytest.approx(by_torch.heads, abs=1e-3)
    assert np.abs(by_openvino.outline.values - by_torch.outline.values).max() < 1e-3


def test_scorer_load_rejects_unavailable_device():
    with pytest.raises(SrrlError, check=lambda error: error.code == "no_device"):
        Scorer.load(device="cuda:99")
