"""The server's log, which contains no request content and no DICOM value."""

import logging
import traceback

logger = logging.getLogger("srrl")


def configure_logging() -> None:
    """Drop the records and warnings of libraries, which contain URLs, paths and DICOM values."""
    handler = logging.StreamHandler()
    handler.addFilter(lambda record: record.name in (logger.name, "uvicorn.error"))
    line_format = "%(asctime)s %(levelname)s %(message)s"
    logging.basicConfig(level=logging.WARNING, format=line_format, handlers=[handler], force=True)
    logging.captureWarnings(True)
    logger.setLevel(logging.INFO)


def log_exception(context: str, error: BaseException) -> None:
    """Log the type and the traceback, but not the message, which may quote a DICOM value."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    logger.error("%s failed with %s\n%s", context, type(error).__name__, frames)
