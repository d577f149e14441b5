"""The held-out figures describe the shipped model only if today's recipe trained both bundles."""

import json
from dataclasses import asdict

import pytest

from srrl_app.model.bundle import SHIPPED_DIRECTORY, load_bundle
from srrl_app.training.detection.recipe import DetectorRecipe
from srrl_app.training.segmentation.recipe import ALL_FOLDS, DESIGN_FOLDS, Recipe


@pytest.mark.parametrize(("name", "folds"), [("srrl", ALL_FOLDS), ("held-out", DESIGN_FOLDS)])
def test_stored_bundle_records_default_recipe_and_its_folds(name, folds):
    training = load_bundle(SHIPPED_DIRECTORY.with_name(name)).bundle.training
    assert training["outline_network"]["recipe"] == json.loads(json.dumps(asdict(Recipe())))
    assert training["detector"]["recipe"] == json.loads(json.dumps(asdict(DetectorRecipe())))
    assert set(training["detector"]["folds"]) <= set(folds)
    assert training["outline_network"]["folds"] == training["value_function"]["folds"] == [*folds]
