"""The text that accompanies a score and a cancer risk."""

from srrl_app.model.bundle import Bundle
from srrl_app.model.change import ChangeState
from srrl_app.model.risk import Calibration
from srrl_app.vocabulary import Screen, Tier

STATE_LABELS: dict[ChangeState, str] = {
    "first": "nodules at a first screen",
    "new": "new nodules",
    "growing": "growing nodules",
    "stable_solid": "stable solid nodules",
    "stable_subsolid": "stable subsolid nodules",
    "stable_unknown_type": "stable nodules",
}
_SCREEN_LABELS: dict[Screen, str] = {"baseline": "first screens", "follow-up": "follow-up screens"}
_SCORE_CAVEAT = "The score is not a probability."
_LOW_CAVEAT = '"Low" does not cancel follow-up'


def format_risk_basis(calibration: Calibration, state: ChangeState) -> str:
    """Return the population and the horizon of a cancer risk."""
    return f"similar {STATE_LABELS[state]} in {calibration.population}, {calibration.horizon}"


def split_risk_basis(basis: str) -> tuple[str, str]:
    """Return the part of `format_risk_basis` that depends on the state, and the remainder."""
    group, _, cohort = basis.partition(" in ")
    return group, cohort


def format_risk_caveat(basis: str) -> str:
    return f"The cancer risk is for {basis}."


def format_nodule_caveat(bundle: Bundle, screen: Screen, risk_basis: str | None) -> str:
    """Return the text that must accompany one nodule's score."""
    risk_text = f" {format_risk_caveat(risk_basis)}" if risk_basis else ""
    fractions = _get_cancer_fractions(bundle).get(screen)
    low_text = ""
    if fractions:
        low_text = f": at {_SCREEN_LABELS[screen]}, {fractions['low']:.0%} of cancers were low"
    return f"{_SCORE_CAVEAT}{risk_text} {_LOW_CAVEAT}{low_text}."


def format_caveat(bundle: Bundle, tier: Tier) -> str:
    """Return a caveat that holds for every nodule in `tier`, whatever its change."""
    clauses = " and ".join(
        f"{fractions[tier]:.0%} of the cancers at {_SCREEN_LABELS[screen]}"
        for screen, fractions in _get_cancer_fractions(bundle).items()
    )
    tier_text = f" In validation, the {tier} tier held {clauses}." if clauses else ""
    return f"{_SCORE_CAVEAT}{tier_text} {_LOW_CAVEAT}."


def _get_cancer_fractions(bundle: Bundle) -> dict[Screen, dict[Tier, float]]:
    return bundle.calibration.cancer_fractions if bundle.calibration else {}
