"""The settings of `srrl train`: read from TOML, validated once, and saved in the bundle."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError, model_validator

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.model.config import EncoderShape, Sampling
from srrl_app.model.segmentation import MAX_PATCH_RADIUS_MM
from srrl_app.training.value_iteration import ValueSettings, Variant

_Width = Annotated[int, Field(ge=1, le=2048)]
_Label = Annotated[str, Field(max_length=80, pattern="^[ -~]*$")]  # the exports are ASCII


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ValueSection(_Section):
    discount: float = Field(default=ValueSettings.discount, gt=0, le=1)
    ridge: float = Field(default=ValueSettings.ridge, ge=0)
    feature_ridge: float = Field(default=ValueSettings.feature_ridge, ge=0)
    most_sweeps: PositiveInt = ValueSettings.most_sweeps
    anchor_folds: int = Field(default=5, ge=2, le=100)


class RiskSection(_Section):
    """Text that is displayed with every cancer risk. An empty `population` gives the counts."""

    population: _Label = ""
    horizon: _Label = Field(default="cancer within that cohort's follow-up", min_length=1)


class SamplingSection(_Section):
    voxels: int = Field(default=Sampling.voxels, ge=16, le=192)
    voxel_mm: float = Field(default=Sampling.voxel_mm, ge=0.2)
    interpolation: Literal["linear", "spline"] = Sampling.interpolation

    @model_validator(mode="after")
    def _validate_extent(self) -> Self:
        if self.voxels * self.voxel_mm > MAX_PATCH_RADIUS_MM:
            raise ValueError(f"voxels * voxel_mm must not exceed {MAX_PATCH_RADIUS_MM:g} mm")
        return self

    def to_sampling(self) -> Sampling:
        return Sampling(self.voxels, self.voxel_mm, self.interpolation)


class EncoderSection(_Section):
    widths: tuple[_Width, _Width, _Width, _Width] = EncoderShape.widths
    stem_kernel: int = Field(default=EncoderShape.stem_kernel, ge=1, le=9)
    stem_stride: int = Field(default=EncoderShape.stem_stride, ge=1, le=4)
    stem_pool: bool = EncoderShape.stem_pool
    start_from_shipped: bool = False
    most_epochs: PositiveInt = 40
    patience: PositiveInt = 8
    batch_size: int = Field(default=16, ge=2, le=4096)
    learning_rate: float = Field(default=1e-3, gt=0)
    weight_decay: float = Field(default=0.05, ge=0)
    jitter_mm: float = Field(default=2.0, ge=0, le=8)
    validation_share: float = Field(default=0.15, gt=0, le=0.4)
    value_share: float = Field(default=0.25, gt=0, le=0.5)
    mixed_precision: bool = True

    @property
    def shape(self) -> EncoderShape:
        return EncoderShape(self.widths, self.stem_kernel, self.stem_stride, self.stem_pool)


class TrainingSettings(_Section):
    variant: Variant = "serial"
    anchor: Literal["sensitivity", "none"] = "sensitivity"
    seed: int = Field(default=0, ge=0, lt=2**32)
    folds: int = Field(default=5, ge=2, le=100)  # used if the cohort has no `fold` column
    test_fold: int | None = None
    cross_validate: bool = False
    value: ValueSection = ValueSection()
    risk: RiskSection = RiskSection()
    sampling: SamplingSection = SamplingSection()
    encoder: EncoderSection = EncoderSection()

    @model_validator(mode="after")
    def _validate_test_fold(self) -> Self:
        if self.cross_validate and self.test_fold is not None:
            raise ValueError("cross_validate tests on every fold, so it excludes test_fold")
        return self

    @property
    def is_anchored(self) -> bool:
        return self.anchor != "none"

    @property
    def value_settings(self) -> ValueSettings:
        return ValueSettings(self.variant, **self.value.model_dump(exclude={"anchor_folds"}))

    def apply_shipped_shape(self, shape: EncoderShape) -> Self:
        """Return a copy with the `widths` and `stem_kernel` that the shipped weights require."""
        fixed = {"widths": shape.widths, "stem_kernel": shape.stem_kernel}
        for name in fixed.keys() & self.encoder.model_fields_set:
            if getattr(self.encoder, name) != fixed[name]:
                message = f"start_from_shipped requires encoder.{name} = {fixed[name]}. Remove it."
                raise SrrlError(ErrorCode.BAD_SETTINGS, message, keys=[f"encoder.{name}"])
        return self.model_copy(update={"encoder": self.encoder.model_copy(update=fixed)})


def read_settings(path: Path | None, overrides: Mapping[str, Any]) -> TrainingSettings:
    """`overrides` that are not None take precedence over the file's values."""
    try:
        values = tomllib.loads(path.read_text("utf-8-sig")) if path else {}
    except ValueError as error:
        raise SrrlError(ErrorCode.BAD_SETTINGS, f"{path} is not valid TOML: {error}.") from None
    values |= {name: value for name, value in overrides.items() if value is not None}
    try:
        return TrainingSettings.model_validate(values)
    except ValidationError as error:
        causes = dict(map(_describe_cause, error.errors()))
        details = "; ".join(f"{key}: {text}" if key else text for key, text in causes.items())
        message, keys = f"Invalid settings: {details}.", list(filter(None, causes))
        raise SrrlError(ErrorCode.BAD_SETTINGS, message, keys=keys) from None


def _describe_cause(cause: Mapping[str, Any]) -> tuple[str, str]:
    """Return the dotted key and the text of a pydantic error."""
    text = cause["ctx"]["error"] if cause["type"] == "value_error" else cause["msg"]
    key = ".".join(map(str, cause["loc"]))
    return key, "unknown setting" if cause["type"] == "extra_forbidden" else str(text)
