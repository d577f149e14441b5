"""Save torch networks to a bundle's files, and load them."""

import logging
import warnings
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
lazy import onnx

from srrl_app.model.bundle import OUTCOME_ENCODER, OUTLINE_NETWORK, StoredBundle, get_network_paths
from srrl_app.model.network import OutlineNetwork, ResNet18


def save_network(
    network: OutlineNetwork | ResNet18, directory: Path, voxels: int
) -> tuple[Path, Path]:
    """Write the ONNX graph, for one input of side `voxels`, and the weights."""
    is_outline_network = isinstance(network, OutlineNetwork)
    graph, weights = get_network_paths(
        directory, OUTLINE_NETWORK if is_outline_network else OUTCOME_ENCODER
    )
    save_file({name: value.contiguous() for name, value in network.state_dict().items()}, weights)
    cube = torch.zeros(1, 1, voxels, voxels, voxels)
    export_graph(network, (cube, torch.ones(1)) if is_outline_network else (cube,), graph)
    return graph, weights


def export_graph(
    network: torch.nn.Module, inputs: tuple[torch.Tensor, ...], path: Path, **options: Any
) -> None:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it warns of unused operators
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(network.eval(), inputs, verbose=False, **options)
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, which contain local paths
    onnx.save(model, path)


def load_network(stored: StoredBundle, network_name: str) -> OutlineNetwork | ResNet18:
    bundle = stored.bundle
    network: OutlineNetwork | ResNet18
    if network_name == OUTLINE_NETWORK:
        network = OutlineNetwork(bundle.outline_network.shape)
    else:
        assert bundle.outcome_encoder is not None
        network = ResNet18(bundle.outcome_encoder.shape)
    network.load_state_dict(load_file(get_network_paths(stored.directory, network_name)[1]))
    return network.eval()
