"""The exception for every failure that is reported to a user, and its stable codes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum, auto
from functools import partial
from typing import Any


class ErrorCode(StrEnum):
    """Public API: a member's value is its name in lower case, and must not change."""

    # Input values and tables
    AMBIGUOUS_MEASUREMENT = auto()
    BAD_POINT = auto()
    BAD_POINTS_FILE = auto()
    BAD_TABLE = auto()
    BAD_VALUE = auto()
    CONTRADICTION = auto()
    MISSING_COLUMN = auto()
    NO_HEADER = auto()
    NO_POINTS = auto()
    RAGGED_ROW = auto()
    REPEATED_COLUMN = auto()
    SEVERAL_HEADERS = auto()
    SEVERAL_SHEETS = auto()
    TABLE_TOO_LARGE = auto()

    # Scans
    AMBIGUOUS_GEOMETRY = auto()
    BAD_GEOMETRY = auto()
    DAMAGED_FILE = auto()
    DETACHED_HEADER = auto()
    DUPLICATE_SLICES = auto()
    MISSING_SLICE = auto()
    MIXED_ORIENTATIONS = auto()
    MIXED_SLICES = auto()
    NO_CT = auto()
    NO_GEOMETRY = auto()
    NO_ROOM = auto()
    NOT_A_VOLUME = auto()
    NOT_CT = auto()
    NOT_DICOM = auto()
    NOT_FOUND = auto()
    NOT_HU = auto()
    OUTSIDE_SCAN = auto()
    SCAN_CHANGED = auto()
    SEVERAL_SERIES = auto()
    THICK_SLICES = auto()
    TOO_LARGE = auto()
    UNKNOWN_SERIES = auto()
    UNREADABLE = auto()
    UNSUPPORTED_FORMAT = auto()
    UNSUPPORTED_SYNTAX = auto()

    # Repositories
    AMBIGUOUS_IMAGE = auto()
    ARCHIVE_ERROR = auto()
    ARCHIVE_LOGIN = auto()
    ARCHIVE_PARTIAL = auto()
    ARCHIVE_STORE_FAILED = auto()
    ARCHIVE_TIMEOUT = auto()
    ARCHIVE_UNREACHABLE = auto()
    BAD_ARCHIVE_LOGIN = auto()
    BAD_ARCHIVE_URL = auto()
    PACS_REFUSED = auto()
    PACS_UNREACHABLE = auto()
    SERIES_IN_USE = auto()
    UNKNOWN_IMAGE = auto()

    # Models and scoring
    BAD_BUNDLE = auto()
    NEEDS_SCAN = auto()
    NEWER_BUNDLE = auto()
    NO_CANDIDATES = auto()
    NO_DETECTOR = auto()
    NO_DEVICE = auto()
    NO_LUNGS = auto()
    NO_TORCH = auto()
    NOTHING_TO_SCORE = auto()
    PRIOR_IS_LATER = auto()
    PRIOR_IS_SAME_SCAN = auto()
    PRIOR_OTHER_PATIENT = auto()
    PRIOR_WITHOUT_SCAN = auto()

    # Exams and saved reads
    AMENDMENT_REQUIRED = auto()
    BAD_DATA_DIRECTORY = auto()
    CONFIRMATION_REQUIRED = auto()
    GUIDELINE_NOT_APPLICABLE = auto()
    NEWER_DATABASE = auto()
    OPEN_ITEMS = auto()
    READ_IS_SIGNED = auto()
    READ_NOT_SAVED = auto()
    STALE_REVISION = auto()
    UNKNOWN_READ = auto()

    # Output files
    BAD_OUTPUT = auto()
    DAMAGED_REPORT = auto()
    EXISTS = auto()
    NO_OUTLINE = auto()
    NOT_EXPORTABLE = auto()
    NOTHING_TO_EXPORT = auto()
    OUT_EXISTS = auto()
    OUT_IS_INPUT = auto()
    OUTPUT_EXISTS = auto()

    # Batch
    BAD_PROGRESS_FILE = auto()
    BATCH_RUNNING = auto()
    CLUSTER_LOST = auto()
    NO_CLUSTER = auto()
    NO_DASK = auto()
    SCAN_FAILED = auto()
    WORKER_CRASHED = auto()
    WORKER_DIFFERS = auto()
    WORKER_FAILED = auto()

    # Training and evaluation
    BAD_BLOCK = auto()
    BAD_COHORT = auto()
    BAD_SETTINGS = auto()
    CANNOT_ANCHOR = auto()
    DIVERGED = auto()
    NO_GPU = auto()
    NO_IMAGES = auto()
    NO_INPUTS = auto()
    NO_TEST_PEOPLE = auto()
    ONE_CLASS = auto()
    SAME_NAME = auto()
    TOO_FEW = auto()
    UNKNOWN_FOLD = auto()

    # Server start-up and viewer installation
    BAD_DICOM_SETTINGS = auto()
    BAD_STOCK_OHIF = auto()
    BAD_TLS = auto()
    CANNOT_LISTEN = auto()
    DOWNLOAD_FAILED = auto()
    NPM_MISSING = auto()
    TOKEN_REQUIRED = auto()
    WEAK_TOKEN = auto()
    WRONG_VIEWER_PACKAGE = auto()

    # HTTP requests
    AMBIGUOUS_INDEX = auto()
    BAD_FORM = auto()
    BAD_HOST = auto()
    BAD_LABEL = auto()
    BAD_LOGIN = auto()
    BAD_ORIGIN = auto()
    BAD_PARAMS = auto()
    BAD_REQUEST = auto()
    BUSY = auto()
    INTERNAL_ERROR = auto()
    LABEL_NOT_SAVED = auto()
    LOGIN_REQUIRED = auto()
    NAME_TAKEN = auto()
    NOT_A_FORM = auto()
    NOT_TRAINING = auto()
    STALLED = auto()
    TOO_MANY_POINTS = auto()
    UNKNOWN_MODEL = auto()
    UNKNOWN_SESSION = auto()


class SrrlError(Exception):
    """A `code` and JSON-serializable `fields` for programs, and a `message` for people.

    The field `parameter` names an input that resolves the error. Each interface appends its own
    spelling of that name with `format_message`.
    """

    def __init__(self, code: ErrorCode, message: str, /, **fields: Any) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.fields = fields

    def __str__(self) -> str:
        return self.format_message()

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(SrrlError, **self.fields), (self.code, self.message)

    def format_message(
        self, format_parameter: Callable[[str], str] = "the parameter {}".format
    ) -> str:
        if parameter := self.fields.get("parameter"):
            return f"{self.message} Use {format_parameter(parameter)}."
        return self.message

    def copy_with(self, prefix: str = "", /, **fields: Any) -> SrrlError:
        """Return a copy with a message prefix and more fields.

        The copy has no traceback, so storing it does not keep a scan in memory.
        """
        return SrrlError(self.code, prefix + self.message, **self.fields | fields)


@contextmanager
def mark_prior_scan_errors() -> Iterator[None]:
    """Attribute an error in the block to the prior scan instead of the current one."""
    try:
        yield
    except SrrlError as error:
        fields = {"scan": "prior"}
        if parameter := error.fields.get("parameter"):
            fields["parameter"] = f"prior_{parameter}"
        raise error.copy_with("Prior scan: ", **fields) from None
