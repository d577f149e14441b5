"""The input and the output of a guideline's assessment of a whole exam."""

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import NamedTuple

from srrl_app.clinical.follow_up import FollowUp
from srrl_app.scoring.exam.model import ExamOptions
from srrl_app.scoring.result import Result


class ExamContents(NamedTuple):
    nodules: Mapping[int, Result]  # the representatives by number, the most important first
    other_findings: Sequence[Result]  # the clicks with a finding but no nodule
    finding_names: Set[str]  # of the exam and of every mark
    uncovered_labels: str  # of the prior's nodules that this scan does not cover
    options: ExamOptions
    has_open_items: bool
    noun: str  # see `Exam.noun`


class ExamAssessment(NamedTuple):
    follow_up: FollowUp | None
    reasons: tuple[str, ...] = ()
    exclusions: tuple[str, ...] = ()
    label: str | None = None
    computed_label: str | None = None
    condition: str | None = None
    label_if_new: str | None = None


def join_words(words: Iterable[object], conjunction: str = "and") -> str:
    """
    >>> join_words([1]), join_words([1, 2]), join_words("abc", "or")
    ('1', '1 and 2', 'a, b or c')
    """
    *leading, last = map(str, words)
    return f"{', '.join(leading)} {conjunction} {last}" if leading else last


def format_nodule_labels(numbers: Sequence[int], noun: str = "Nodule") -> str:
    """
    >>> format_nodule_labels([2]), format_nodule_labels([3, 1])
    ('Nodule 2', 'Nodules 1 and 3')
    """
    return f"{noun}{'s' * (len(numbers) > 1)} {join_words(sorted(numbers))}"
