"""A bundle's training set as salted hashes of person IDs, so that evaluation can exclude it."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

RECORD_KEY = "trained_on"  # in `Bundle.training`


@cache
def normalize_id(text: str) -> str:
    """Remove the differences that spreadsheets and manual entry introduce.

    >>> [normalize_id(text) for text in ("0042", "42.0", " 42", "LIDC-07")]
    ['42', '42', '42', 'lidc-07']
    """
    text = text.strip().casefold()
    number = re.fullmatch(r"0*(\d+)(\.0+)?", text)
    return number[1] if number else text


@dataclass(frozen=True)
class Person:
    """`sex` and `first_age` distinguish people who have the same `id` in unrelated cohorts."""

    id: str
    sex: str | None = None
    first_age: float | None = None  # at the first screen

    @property
    def traits(self) -> str:
        return f"{self.sex} {None if self.first_age is None else int(self.first_age)}"


def build_membership_record(people: Iterable[Person]) -> dict[str, Any]:
    """Return the entry to merge into `Bundle.training`."""
    traits_by_id = {normalize_id(person.id): person.traits for person in people}
    # The salt is derived from the data, so that training is reproducible.
    salt = hashlib.sha256(repr(sorted(traits_by_id.items())).encode()).hexdigest()[:32]
    ids = " ".join(sorted({_hash_id(salt, key) for key in traits_by_id}))
    ids_with_traits = " ".join(sorted({_hash_id(salt, *item) for item in traits_by_id.items()}))
    return {RECORD_KEY: {"salt": salt, "ids": ids, "ids_with_traits": ids_with_traits}}


class TrainingMembership:
    def __init__(self, training: Mapping[str, Any]) -> None:
        entry = training[RECORD_KEY]
        self.salt, self.ids = entry["salt"], set(entry["ids"].split())
        self.ids_with_traits = set(entry["ids_with_traits"].split())

    def has_id(self, person: Person) -> bool:
        return _hash_id(self.salt, normalize_id(person.id)) in self.ids

    def has_id_and_traits(self, person: Person) -> bool:
        if person.sex is None and person.first_age is None:
            return False
        return _hash_id(self.salt, normalize_id(person.id), person.traits) in self.ids_with_traits


def _hash_id(salt: str, *parts: str) -> str:
    return hashlib.blake2b("\n".join(parts).encode(), key=salt.encode(), digest_size=6).hexdigest()
