"""The patient and the study, as headings and file names give them."""

import re
import unicodedata

from srrl_app.export.formatting import join_text
from srrl_app.scan.base import ScanMetadata

_MAX_PART_LENGTH = 32  # four bytes for each character still fit in a file name


def format_person_name(name: str | None) -> str:
    """Format a DICOM person name, with each of its alphabetic and ideographic forms.

    >>> format_person_name("Müller^Jörg^^Dr"), format_person_name("Yamada^Tarou=山田^太郎")
    ('Müller, Jörg Dr', 'Yamada, Tarou / 山田, 太郎')
    """
    forms = []
    for form in (name or "").split("="):
        family_name, *others = (component.strip() for component in form.split("^"))
        forms.append(join_text(family_name, join_text(*others, separator=" ")))
    return join_text(*forms, separator=" / ")


def format_file_name(metadata: ScanMetadata, suffix: str) -> str:
    """Return a name of letters, digits, hyphens and underscores that ends in `suffix`.

    >>> format_file_name(ScanMetadata(patient_name='../Müller^"J"', patient_id="7"), "report.pdf")
    'Müller-J_7_report.pdf'
    """
    values = metadata.patient_name, metadata.patient_id, metadata.study_date
    texts = (unicodedata.normalize("NFC", str(value or "")) for value in values)
    parts = (re.sub(r"\W+", "-", text)[:_MAX_PART_LENGTH].strip("-") for text in texts)
    return join_text(*dict.fromkeys(parts), suffix, separator="_")
