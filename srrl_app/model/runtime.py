"""Run a network: its ONNX graph with OpenVINO on a CPU, or its weights with torch on a GPU."""

import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from cachetools import cached
from numpy.typing import NDArray
lazy import openvino
lazy import torch

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.extras import require_extra
from srrl_app.model.bundle import StoredBundle, get_network_paths
lazy from srrl_app.model.weights import load_network

# Block OpenVINO's model converter, whose import starts Intel's telemetry. This is at module level
# because any inspection of this module can resolve the lazy import.
sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]

Array = NDArray[np.float32]
Network = Callable[..., list[Array]]  # the inputs and outputs of `forward`, for a batch of one


def create_network_runner(
    stored: StoredBundle, network_name: str, device: str, threads: int | None
) -> Network:
    if device == "cpu":
        return compile_onnx_network(get_network_paths(stored.directory, network_name)[0], threads)
    require_extra("train", f"Scoring on device '{device}' instead of 'cpu'")
    require_device(device, ErrorCode.NO_DEVICE)
    torch.backends.cudnn.allow_tf32 = False  # scores must agree with a CPU's
    return wrap_torch_network(load_network(stored, network_name), device)


def require_device(device: str, code: ErrorCode) -> None:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    devices = ["cpu", *(["cuda", *gpus] if gpus else [])]
    if device not in devices:
        message = f"Device '{device}' is not available. Available devices: {', '.join(devices)}."
        raise SrrlError(code, message, device=device, available_devices=devices)


@cached({}, condition=threading.Condition())
def _get_core() -> Any:
    """Return the process's only core, which is never released.

    Each core's CPU plugin installs an alternate signal stack. Releasing cores out of order leaves
    a freed one installed, and the next handled signal then crashes the process.
    """
    return openvino.Core()


def compile_onnx_network(onnx_path: Path, threads: int | None) -> Network:
    # float32 even where bfloat16 is faster, because scores must agree between machines.
    settings = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    settings |= {"INFERENCE_NUM_THREADS": str(threads or 0), "ENABLE_CPU_PINNING": "NO"}
    request = _get_core().compile_model(onnx_path, "CPU", settings).create_infer_request()
    request_lock = threading.Lock()

    def run_inference(*inputs: Array) -> list[Array]:
        with request_lock:
            return list(request.infer(list(inputs)).to_tuple())

    return run_inference


def wrap_torch_network(module: Any, device: str) -> Network:
    module.to(device)

    def run_inference(*inputs: Array) -> list[Array]:
        with torch.inference_mode():
            outputs = module(*(torch.tensor(array, device=device) for array in inputs))
        return [
            output.cpu().numpy()
            for output in (outputs if isinstance(outputs, tuple) else [outputs])
        ]

    return run_inference
