"""A registry of unusual scans. Each must give the clean scan's result, or a specific error."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from tests.scan.builders import NODULE

EQUIVALENT_CASES, ERROR_CASES = [], []


@dataclass(frozen=True)
class ScanCase:
    name: str
    write: Callable[[Path], Path]  # takes an empty directory, and returns the scan's path
    code: str | None = None
    fields: Mapping = frozendict()  # a subset of the error's fields
    note: str = ""  # expected in the result's notes
    resampled: bool = False  # on another grid, so the result matches only approximately
    point: tuple = NODULE


def register_equivalent(resampled=False, note="", **variants):
    """Each item of `variants` is one case, and its value is the writer's second argument."""
    return _create_decorator(EQUIVALENT_CASES, variants, resampled=resampled, note=note)


def register_error(code, fields, point=NODULE, **variants):
    return _create_decorator(ERROR_CASES, variants, code=code, fields=fields, point=point)


def _create_decorator(cases, variants, **expected):
    def register_writer(write):
        name = write.__name__.removeprefix("write_")
        if not variants:
            cases.append(ScanCase(name, write, **expected))
        for label, value in variants.items():
            cases.append(
                ScanCase(
                    f"{name}-{label}", lambda path, value=value: write(path, value), **expected
                )
            )
        return write

    return register_writer
