"""The values that a search accepts, and their validation."""

from collections.abc import Mapping

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.field_spec import FieldSpec
from srrl_app.parsing import parse_field
from srrl_app.vocabulary import FIELD_SPECS, Case
lazy from srrl_app.scoring.scorer import Scorer

MIN_CONFIDENCE_SPEC = FieldSpec(
    "Minimum confidence",
    "the lowest detection confidence that is listed, by default the model's",
    "number",
    minimum=0,
    maximum=1,
)
# The fields that hold for every candidate. The prior exam's category bounds each nodule's.
SEARCH_FIELD_SPECS = {
    name: spec
    for name, spec in FIELD_SPECS.items()
    if spec.scope in ("patient", "scan") or name == "prior_lung_rads"
}


def parse_min_confidence(values: Mapping[str, object], scorer: Scorer) -> float:
    """Return `values["min_confidence"]` or the default. Raises `no_detector` in either case."""
    scorer.require_detector()
    given = parse_field(values, "min_confidence", MIN_CONFIDENCE_SPEC)
    return scorer.default_min_confidence if given is None else float(given)


def require_search_fields(given: Case) -> None:
    """Even a value that several clicks may share, such as `lobe`, is false of some candidates."""
    for name in FIELD_SPECS:
        if name not in SEARCH_FIELD_SPECS and getattr(given, name) not in (None, ()):
            raise SrrlError(
                ErrorCode.AMBIGUOUS_MEASUREMENT,
                f"{name} describes one nodule, so it cannot be given for a search. "
                "Remove it, or score that nodule from its point.",
                field=name,
            )
