"""Check that an optional dependency set is installed before work that requires it starts."""

from importlib.util import find_spec
from typing import Literal

from srrl_app.errors import ErrorCode, SrrlError

type Extra = Literal["train", "cluster"]

MODULES_BY_EXTRA: dict[Extra, tuple[str, ...]] = {
    "train": ("torch", "monai", "onnx", "onnxscript", "pandas", "safetensors"),
    "cluster": ("distributed",),
}
_ERROR_CODE_BY_EXTRA: dict[Extra, ErrorCode] = {
    "train": ErrorCode.NO_TORCH,
    "cluster": ErrorCode.NO_DASK,
}


def require_extra(extra: Extra, feature: str) -> None:
    """Raise an error that names `feature` and the install command if a module is missing."""
    if missing_modules := [name for name in MODULES_BY_EXTRA[extra] if find_spec(name) is None]:
        raise SrrlError(
            _ERROR_CODE_BY_EXTRA[extra],
            f"{feature} requires the extra '{extra}' (missing: {', '.join(missing_modules)}). "
            f"Run `scripts/install --extra {extra}` in a checkout, or "
            f"`pip install 'srrl-app[{extra}]'` in any other environment that has SRRL "
            "(pip may need a C++ compiler; see docs/installation.md).",
        )
