"""The stock Slicer plugin's HTTP client, and the requests that it sends."""

import importlib.util
import json
from pathlib import Path

import numpy as np
import pytest
import SimpleITK

from srrl_app.scan.opening import open_scan
from srrl_app.scoring.result import Query

NODULES = [(72.3, 76.9, -190.5), (-47.4, -30.2, -169.6)]


@pytest.fixture(scope="module")
def stock(monailabel_wheel):
    [path] = monailabel_wheel.glob("*.data/data/monailabel/plugins/slicer/*/*Lib/client.py")
    spec = importlib.util.spec_from_file_location("stock_client", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture(scope="module")
def series_directory(lidc_header):
    return Path(lidc_header.filename).parent


@pytest.fixture(scope="module")
def image(series_directory):
    """The volume as ITK loads it, and therefore with Slicer's voxel indices."""
    return SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(series_directory))


@pytest.fixture(scope="module")
def volume(image, tmp_path_factory):
    path = tmp_path_factory.mktemp("volume") / "chest.nii.gz"
    SimpleITK.WriteImage(image, path, useCompression=True, compressionLevel=1)
    return path


@pytest.fixture(scope="module")
def clicks(image):
    foreground = [image.TransformPhysicalPointToIndex(point) for point in NODULES]
    return {"foreground": foreground, "background": [], "label": "nodule"}


@pytest.fixture(scope="module")
def expected(scorer, series_directory):
    return scorer.score(open_scan(series_directory), [Query(point) for point in NODULES])


def check_scores(response, expected):
    for nodule, result in zip(response["nodules"], expected, strict=True):
        assert nodule["point_lps"] == pytest.approx(result.point_lps, abs=1.3)
        assert nodule["score"] == pytest.approx(result.score, abs=1e-3)


def check_detector(create_client, image, directory):
    """Run the model that the plugin lists under Auto Segmentation, on a crop with one nodule."""
    i, j, k = image.TransformPhysicalPointToIndex(NODULES[1])
    crop_path = directory / "crop.nii"
    SimpleITK.WriteImage(image[i - 64 : i + 64, j - 64 : j + 64, k - 16 : k + 16], crop_path)
    source = {"session_id": create_client().create_session(str(crop_path))["session_id"]}
    models = create_client().info()["models"]
    [name] = [name for name, model in models.items() if model["type"] == "segmentation"]
    assert models[name]["labels"] == ["nodule candidate"]
    defaults = {key: choices[0] for key, choices in models[name]["config"].items()}

    path, response = create_client().infer(name, "Doe", dict(defaults), **source)
    mask = SimpleITK.ReadImage(path)
    assert mask[mask.TransformPhysicalPointToIndex(NODULES[1])] == 1
    assert response["exam"]["is_provisional"]
    assert not response["search"]["covers_both_lungs"]
    path, response = create_client().infer(name, "Doe", {"result": "score"}, **source)
    points = json.loads(Path(path).read_text())["markups"][0]["controlPoints"]
    assert [point["position"] for point in points] == [n["point_lps"] for n in response["nodules"]]
    assert all("(unreviewed)" in point["label"] for point in points)

    # The plugin shows an error's body in a dialog. This crop has lung and no nodule.
    SimpleITK.WriteImage(image[i - 64 : i + 64, j + 30 : j + 110, k - 16 : k + 16], crop_path)
    session_id = create_client().create_session(str(crop_path))["session_id"]
    with pytest.raises(Exception, match=r"Status: 422.*does not rule out a nodule"):
        create_client().infer(name, "Doe", defaults | {"min_confidence": 1}, session_id=session_id)


def check_clicks(client, clicks, expected, image_id, **source):
    """Check both values of `result`: labelled points, and the outline."""
    choices = client.info()["models"]["srrl"]["config"]["result"]
    path, response = client.infer("srrl", image_id, clicks | {"result": choices[0]}, **source)
    check_scores(response, expected)
    assert path.endswith(".json")
    points = json.loads(Path(path).read_text())["markups"][0]["controlPoints"]
    for point, nodule in zip(points, response["nodules"], strict=True):
        assert f"{nodule['score']:.2f}" in point["label"]
        assert nodule["tier"] in point["label"]

    outline_params = {"foreground": clicks["foreground"][1:], "result": choices[1]}
    path, _ = client.infer("srrl", image_id, clicks | outline_params, **source)
    mask = SimpleITK.ReadImage(path)
    centre = np.argwhere(SimpleITK.GetArrayViewFromImage(mask) == 1).mean(axis=0)[::-1]
    centre_lps = mask.TransformContinuousIndexToPhysicalPoint(centre.tolist())
    assert centre_lps == pytest.approx(expected[1].centre_lps, abs=1.0)
