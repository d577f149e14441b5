"""A model on disk: a directory of JSON, ONNX and safetensors files, with checksums."""

import hashlib
import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.filesystem import require_accessible, write_atomically
from srrl_app.model.config import DetectorSettings, EncoderShape, Sampling
from srrl_app.model.risk import Calibration, StateCalibration
from srrl_app.model.state import INPUTS_BY_COLUMN
from srrl_app.model.value_function import Anchor, ChangeTerm, Term, ValueFunction

FORMAT_VERSION = 2
OUTLINE_NETWORK, OUTCOME_ENCODER = "outline-network", "outcome-encoder"  # file stems
DETECTOR_NETWORKS = ("detector-proposer", "detector-verifier")  # ONNX only: they run on a CPU
_MANIFEST, _CHECKSUMS = "bundle.json", "checksums.json"

# A wheel carries the bundle inside the package. A checkout has it in models/.
_PACKAGE_DIRECTORY = Path(__file__).parents[1]
SHIPPED_DIRECTORY = _PACKAGE_DIRECTORY / "shipped"
if not SHIPPED_DIRECTORY.is_dir():
    SHIPPED_DIRECTORY = _PACKAGE_DIRECTORY.parent / "models" / "srrl"


@dataclass(frozen=True)
class OutlineSettings:
    shape: EncoderShape
    # For each rated column and size knot, quantiles of the head's logit on outlined nodules.
    head_quantiles: Mapping[str, Sequence[Sequence[float]]]


@dataclass(frozen=True)
class OutcomeSettings:
    shape: EncoderShape
    sampling: Sampling


@dataclass(frozen=True)
class Bundle:
    """Every bundle has an outline network. The paper's recipe adds an outcome encoder."""

    name: str
    version: str
    outline_network: OutlineSettings
    value_function: ValueFunction
    anchor: Anchor
    outcome_encoder: OutcomeSettings | None = None
    training: dict[str, Any] = field(default_factory=dict)  # the training data and settings
    calibration: Calibration | None = None  # None in format 1
    detector: DetectorSettings | None = None

    @property
    def inputs(self) -> list[str]:
        """The fields of `Case` that the score depends on."""
        columns = self.value_function.terms
        return list(dict.fromkeys(n for c in columns for n in INPUTS_BY_COLUMN.get(c, ())))


@dataclass(frozen=True)
class StoredBundle:
    bundle: Bundle
    directory: Path
    sha256: str  # of the checksum file, and so of every file


def get_network_paths(directory: Path, network_name: str) -> tuple[Path, Path]:
    """Return the paths of the ONNX graph and of the torch weights."""
    return directory / f"{network_name}.onnx", directory / f"{network_name}.safetensors"


def list_network_files(bundle: Bundle, directory: Path) -> list[Path]:
    names = [OUTLINE_NETWORK, *([OUTCOME_ENCODER] if bundle.outcome_encoder else [])]
    files = [file for name in names for file in get_network_paths(directory, name)]
    if bundle.detector:
        files += [get_network_paths(directory, name)[0] for name in DETECTOR_NETWORKS]
    return files


def save_bundle(bundle: Bundle, directory: Path, files: Sequence[Path]) -> None:
    """Write `directory` atomically, with copies of `files`: the networks and any extras."""
    with write_atomically(directory) as temporary_directory:
        temporary_directory.mkdir()
        for file in files:
            shutil.copyfile(file, temporary_directory / file.name)
        manifest = {"format_version": FORMAT_VERSION, "inputs": bundle.inputs, **asdict(bundle)}
        (temporary_directory / _MANIFEST).write_text(
            json.dumps(manifest, indent=1, allow_nan=False) + "\n"
        )
        checksums = {file.name: _hash_file(file) for file in sorted(temporary_directory.iterdir())}
        (temporary_directory / _CHECKSUMS).write_text(json.dumps(checksums, indent=1) + "\n")


def load_bundle(directory: Path | None = None) -> StoredBundle:
    """Verify every checksum and load the bundle. The default is the shipped one."""
    directory = directory or SHIPPED_DIRECTORY
    if not (directory / _MANIFEST).is_file():
        require_accessible(directory / _MANIFEST)
        raise SrrlError(
            ErrorCode.BAD_BUNDLE, f"{directory} is not a model bundle: it has no {_MANIFEST}."
        )
    try:
        manifest = json.loads((directory / _MANIFEST).read_bytes())
        if manifest["format_version"] > FORMAT_VERSION:
            raise SrrlError(
                ErrorCode.NEWER_BUNDLE,
                f"{directory} has the newer bundle format {manifest['format_version']}, and "
                f"this release reads up to format {FORMAT_VERSION}. Upgrade SRRL.",
                format_version=manifest["format_version"],
                max_format_version=FORMAT_VERSION,
            )
        checksums = json.loads((directory / _CHECKSUMS).read_bytes())
        bundle = _parse_manifest(manifest)
        required_names = [file.name for file in list_network_files(bundle, directory)]
        for name in {_MANIFEST, *required_names, *checksums}:
            if _hash_file(directory / Path(name).name) != checksums.get(name):
                raise ValueError(f"{name} does not match its checksum")
        return StoredBundle(bundle, directory, _hash_file(directory / _CHECKSUMS))
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        message = f"The bundle in {directory} is damaged ({error}). Copy or train it again."
        raise SrrlError(ErrorCode.BAD_BUNDLE, message) from error


def _parse_manifest(manifest: dict[str, Any]) -> Bundle:
    """pydantic's `TypeAdapter` would slow every `srrl score` (see benchmarks/plumbing.py)."""
    outline, outcome = manifest["outline_network"], manifest["outcome_encoder"]
    value = manifest["value_function"]
    terms = {name: Term(**term) for name, term in value["terms"].items()}
    # Format 1 has a `growth_weight` instead. Its input, a ratio of long axes, is not in the state.
    change_terms = {n: ChangeTerm(**term) for n, term in value.get("change_terms", {}).items()}
    return Bundle(
        manifest["name"],
        manifest["version"],
        OutlineSettings(_parse_shape(outline["shape"]), outline["head_quantiles"]),
        ValueFunction(value["bias"], terms, change_terms),
        Anchor(**manifest["anchor"]),
        outcome
        and OutcomeSettings(_parse_shape(outcome["shape"]), Sampling(**outcome["sampling"])),
        manifest["training"],
        _parse_calibration(manifest["calibration"]) if manifest.get("calibration") else None,
        DetectorSettings(**manifest["detector"]) if manifest.get("detector") else None,
    )


def _parse_calibration(values: dict[str, Any]) -> Calibration:
    states = {name: StateCalibration(**state) for name, state in values["states"].items()}
    return replace(Calibration(**values), states=states)


def _parse_shape(settings: dict[str, Any]) -> EncoderShape:
    return EncoderShape(**{**settings, "widths": tuple(settings["widths"])})


def _hash_file(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
