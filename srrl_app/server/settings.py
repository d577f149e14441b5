"""The server's settings and limits, validated on construction."""

import ipaddress
import re
from dataclasses import dataclass, field
from pathlib import Path

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.receiver.settings import DicomSettings

GIB = 1024**3
MIN_TOKEN_LENGTH = 16  # makes brute force infeasible without a rate limit


@dataclass(frozen=True)
class Limits:
    """Well above real use: 2,000 slices of 512 x 512 are 1 GiB, or 2 GiB as floats."""

    upload_bytes: int = 4 * GIB
    upload_files: int = 10_000
    text_bytes: int = 1024**2
    points: int = 200
    open_requests: int = 64
    kept_uploads: int = 64
    kept_upload_bytes: int = 16 * GIB
    keep_seconds: int = 3600
    stall_seconds: float = 60


@dataclass(frozen=True)
class Settings:
    studies: Path | str | None = None  # a directory, or the URL of a DICOMweb archive
    host: str = "127.0.0.1"
    port: int = 8000
    model: Path | None = None
    device: str = "cpu"
    token: str | None = field(default=None, repr=False)
    archive_token: str | None = field(default=None, repr=False)
    archive_user: str | None = None
    archive_password: str | None = field(default=None, repr=False)
    tls_cert: Path | None = None
    tls_key: Path | None = None
    allowed_hosts: tuple[str, ...] = ()
    allowed_origins: tuple[str, ...] = ()
    stock_ohif: Path | None = None
    labels: Path | None = None
    data_directory: Path | None = None  # None selects the user's data directory
    dicom: DicomSettings = field(default_factory=DicomSettings)
    limits: Limits = Limits()

    def __post_init__(self) -> None:
        if self.token is None and (self.allowed_hosts or not is_loopback(self.host)):
            raise SrrlError(
                ErrorCode.TOKEN_REQUIRED,
                "A server that other machines can connect to needs a token. Put a long random one "
                "in SRRL_TOKEN or --token-file, or serve on 127.0.0.1 with no --allow-host.",
            )
        if self.token is not None and not re.fullmatch(f"[!-~]{{{MIN_TOKEN_LENGTH},}}", self.token):
            raise SrrlError(
                ErrorCode.WEAK_TOKEN,
                f"The token needs at least {MIN_TOKEN_LENGTH} ASCII characters and no spaces. "
                "`openssl rand -hex 32` generates one.",
            )
        if not all(re.fullmatch(r"https?://[^/*]+", origin) for origin in self.allowed_origins):
            message = "--allow-origin takes one origin with no path, such as https://pacs.example."
            raise SrrlError(ErrorCode.BAD_ORIGIN, message)
        if not (is_loopback(self.dicom.host) or self.dicom.allowed_senders):
            raise SrrlError(
                ErrorCode.BAD_DICOM_SETTINGS,
                "A --dicom-host that other machines can connect to needs a list of allowed "
                "senders. Give --dicom-allow for each, such as CT1@10.1.2.3.",
            )
        if self.dicom.port == self.port != 0:
            raise SrrlError(ErrorCode.BAD_DICOM_SETTINGS, "--dicom-port must differ from --port.")
        if self.tls_key and not self.tls_cert:
            raise SrrlError(ErrorCode.BAD_TLS, "--tls-key requires --tls-cert.")
        if (self.archive_user is None) != (self.archive_password is None):
            message = "Give --archive-user and the archive password together."
            raise SrrlError(ErrorCode.BAD_ARCHIVE_LOGIN, message)
        if self.archive_token and self.archive_user:
            message = "Give the archive token or --archive-user, not both."
            raise SrrlError(ErrorCode.BAD_ARCHIVE_LOGIN, message)

    @property
    def url(self) -> str:
        """The server's URL for a browser on the same machine."""
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        host = f"[{host}]" if ":" in host else host
        return f"{'https' if self.tls_cert else 'http'}://{host}:{self.port}"


def is_loopback(host: str) -> bool:
    """
    >>> [is_loopback(host) for host in ("localhost", "::1", "0.0.0.0", "127.0.0.1.example.org")]
    [True, True, False, False]
    """
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
