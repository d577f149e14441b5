"""A cohort as Markov chains in arrays.

A chain is one nodule's screens or, where nodules have no IDs, one person's exams.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from srrl_app.cohort.model import Cohort
from srrl_app.model.change import classify_change
from srrl_app.model.state import State, build_state, select_state_rows
from srrl_app.spatial.affine import Floats


@dataclass(frozen=True)
class Chains:
    """Each array has one row for each nodule at each screen, in any order.

    The rows that share `chain_id` and `year` are one step, which the highest of them represents.
    """

    state: State
    chain_id: NDArray[Any]
    year: Floats
    cancer: NDArray[np.bool_]
    is_baseline: NDArray[np.bool_]  # a chain can start after the person's baseline

    def select_rows(self, rows: NDArray[Any]) -> Chains:
        columns = (self.chain_id, self.year, self.cancer, self.is_baseline)
        return Chains(select_state_rows(self.state, rows), *(column[rows] for column in columns))

    @cached_property
    def step_index(self) -> NDArray[np.intp]:
        """Each row's step. The steps are numbered by chain, then by year."""
        chain_index = np.unique(self.chain_id, return_inverse=True)[1]
        year_index = np.unique(self.year, return_inverse=True)[1]
        keys = chain_index * len(self.year) + year_index
        return np.asarray(np.unique(keys, return_inverse=True)[1])

    def find_highest_rows(self, *keys: Floats) -> NDArray[np.intp]:
        """Return the row with the highest `keys` in each step. Later keys break ties."""
        order = np.lexsort((*reversed(keys), self.step_index))
        return order[np.cumsum(np.bincount(self.step_index)) - 1]

    def find_terminal_steps(self) -> NDArray[np.bool_]:
        """Return whether each step ends its chain. Any other step's successor is the next one."""
        chain_ids = self.chain_id[self.find_highest_rows()]
        return np.append(chain_ids[1:] != chain_ids[:-1], True)


def build_chains(
    cohort: Cohort, folds: Mapping[str, int], features: NDArray[np.float32] | None = None
) -> tuple[Chains, NDArray[np.intp]]:
    """Return the chains and each row's fold, in the order of `cohort.screens`."""
    screens = cohort.screens
    chain_ids = {screen.nodule: index for index, screen in enumerate(cohort.last_screens)}
    changes = [classify_change(s.change, s.case.attenuation, s.interval_days) for s in screens]
    chains = Chains(
        build_state([screen.case for screen in screens], changes, features),
        np.array([chain_ids[screen.nodule] for screen in screens]),
        np.array([screen.year for screen in screens], float),
        np.array([screen.cancer for screen in screens]),
        np.array([screen.is_baseline for screen in screens]),
    )
    return chains, np.array([folds[screen.person] for screen in screens])
