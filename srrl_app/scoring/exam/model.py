"""The input and the output of `build_exam`. Saved reads store these values as JSON."""

from dataclasses import dataclass
from datetime import date
from typing import Literal

from srrl_app.clinical.fleischner import FleischnerRisk
from srrl_app.vocabulary import Attenuation, Finding, Lobe, Point, Side

Guideline = Literal["lung-rads", "fleischner"]
ExamFinding = Literal["prior-awaited", "lungs-not-assessable", "infection", "significant-other"]
# accept: it is present, and has a mark of its own. reject: it was not a nodule.
PriorDecision = Literal["resolved", "not-covered", "reject", "accept"]
OpenItemKind = Literal[
    "no_score", "no_category", "calcification", "prior_match", "prior_nodule", "conflict", "age",
    "slow_growth", "candidate", "unreviewed",
]  # fmt: skip


@dataclass(frozen=True)
class Override:
    lung_rads: str
    reason: str


@dataclass(frozen=True)
class ExamOptions:
    """What the reader says of the whole exam."""

    guideline: Guideline = "lung-rads"
    fleischner_risk: FleischnerRisk | None = None
    exam_findings: tuple[ExamFinding, ...] = ()
    override: Override | None = None
    comment: str | None = None  # such as the finding behind the S modifier


@dataclass(frozen=True)
class ExamNodule:
    number: int
    index: int  # of the result that represents the nodule
    mark_indices: tuple[int, ...]  # of every result on the nodule


@dataclass(frozen=True)
class MissingNodule:
    """A nodule or a finding of the prior's signed read that no mark matches."""

    id: str  # its key in `decisions`
    number: int | None  # None for a finding without a nodule, such as a cyst
    prior_point_lps: Point | None  # None if the prior did not cover it either
    expected_lps: Point | None  # on the current scan; None if the scans do not align there
    side: Side | None
    lobe: Lobe | None
    attenuation: Attenuation | None
    long_axis_mm: float | None
    short_axis_mm: float | None
    lung_rads: str | None
    decision: PriorDecision | None = None
    findings: tuple[Finding, ...] = ()

    @property
    def label(self) -> str:
        subject = "A finding" if self.number is None else f"Nodule {self.number}"
        return f"{subject} of {'the prior' if self.prior_point_lps else 'an earlier'} exam"


@dataclass(frozen=True)
class OpenItem:
    """A decision that signing requires."""

    kind: OpenItemKind
    message: str
    index: int | None = None  # of the result
    number: int | None = None  # of the nodule
    id: str | None = None  # its key in `decisions`


@dataclass(frozen=True)
class Exam:
    lung_rads: str | None  # with its modifier, as in "4AS"; None under Fleischner
    lung_rads_management: str | None
    nodule_count: int
    is_provisional: bool
    due_date: date | None  # the start of the interval, if the guideline gives a range
    guideline: Guideline = "lung-rads"
    recommendation: str | None = None  # under either guideline
    computed_lung_rads: str | None = None  # before any override
    nodules: tuple[ExamNodule, ...] = ()  # the most important first
    missing_nodules: tuple[MissingNodule, ...] = ()
    open_items: tuple[OpenItem, ...] = ()
    latest_due_date: date | None = None  # the end of that range
    lung_rads_condition: str | None = None  # "if baseline" or "if new"
    lung_rads_if_new: str | None = None  # set if new nodules would give another category
    reasons: tuple[str, ...] = ()  # sentences that explain the category or the recommendation
    exclusions: tuple[str, ...] = ()  # of the guideline
    finding_indices: tuple[int, ...] = ()  # of results with a finding but no nodule, as a cyst

    @property
    def is_search(self) -> bool:
        """Whether the results are a detector's candidates, which no reader has reviewed."""
        return any(item.kind == "unreviewed" for item in self.open_items)

    @property
    def noun(self) -> str:
        """The word before a number in a label."""
        return select_noun(self.is_search)

    @property
    def numbers_by_index(self) -> dict[int, int]:
        """The nodule number of each result that is on a nodule."""
        return {index: nodule.number for nodule in self.nodules for index in nodule.mark_indices}


def select_noun(is_search: bool) -> str:
    return "Candidate" if is_search else "Nodule"
