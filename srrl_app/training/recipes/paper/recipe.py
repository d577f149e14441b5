"""Train the encoder, then fit the value function and the anchor on held-out people."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from srrl_app.cohort.model import Cohort, Screen
from srrl_app.cohort.splits import split_for_encoder
from srrl_app.model.bundle import OUTLINE_NETWORK, Bundle, OutcomeSettings, StoredBundle
from srrl_app.model.network import OutlineNetwork, ResNet18
from srrl_app.model.runtime import compile_onnx_network
from srrl_app.model.state import PAPER_COLUMNS
from srrl_app.model.weights import load_network, save_network
from srrl_app.training.config import TrainingSettings
from srrl_app.training.device import DeviceConfig
from srrl_app.training.outcome_model import fit_outcome_model
from srrl_app.training.recipes.paper.cubes import CubeCache
from srrl_app.training.recipes.paper.trainer import EncoderTrainer

_logger = logging.getLogger(__name__)


def fit_on_images(
    cohort: Cohort,
    settings: TrainingSettings,
    shipped: StoredBundle,
    cubes: CubeCache,
    device_config: DeviceConfig,
    work_directory: Path,
) -> tuple[Bundle, Sequence[Path]]:
    section, seed = settings.encoder, settings.seed
    split = split_for_encoder(cohort, section.validation_share, section.value_share, seed)
    training = _select_screens(split.learning, settings)
    validation = _select_screens(split.validation, settings)
    encoder = create_encoder(settings, shipped)
    trainer = EncoderTrainer(encoder, section, seed, device_config)
    history = trainer.fit_encoder(cubes, training, validation, work_directory / "checkpoint.pt")
    graph_path, weights_path = save_network(encoder, work_directory, cubes.voxels)

    held_out = split.held_out
    _logger.info("Value iteration on %d held-out people.", len(held_out.people))
    network = compile_onnx_network(graph_path, threads=None)  # the runtime that scoring uses
    features = [network(cubes.load_centred(s)[None, None])[0][0] for s in held_out.screens]
    value_function, anchor, calibration, _ = fit_outcome_model(
        held_out, PAPER_COLUMNS, settings, np.array(features)
    )
    counts = {name: subset.get_counts() for name, subset in vars(split).items()}
    bundle = replace(
        shipped.bundle,
        value_function=value_function,
        anchor=anchor,
        calibration=calibration,
        outcome_encoder=OutcomeSettings(section.shape, settings.sampling.to_sampling()),
        training={"recipe": "paper", "encoder": {"split": counts, **history}},
    )
    return bundle, (graph_path, weights_path)


def create_encoder(settings: TrainingSettings, shipped: StoredBundle) -> ResNet18:
    torch.manual_seed(settings.seed)
    encoder = ResNet18(settings.encoder.shape)
    if settings.encoder.start_from_shipped:
        outline_network = load_network(shipped, OUTLINE_NETWORK)
        assert isinstance(outline_network, OutlineNetwork)
        encoder.load_state_dict(outline_network.encoder.state_dict())
    return encoder


def _select_screens(cohort: Cohort, settings: TrainingSettings) -> Sequence[Screen]:
    screens = {"baseline": cohort.baseline_screens, "diagnosis": cohort.last_screens}
    return screens.get(settings.variant, cohort.screens)
