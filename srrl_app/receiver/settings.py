"""The settings of the DICOM listener and of the PACS, validated on construction."""

import ipaddress
import math
import re
import ssl
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from srrl_app.errors import ErrorCode, SrrlError

DEFAULT_AE_TITLE = "SRRL"
DEFAULT_QUOTA_GB = 200.0
DEFAULT_RETENTION_DAYS = 450.0  # an annual screen that is three months late still has its prior
_AE_TITLE_PATTERN = r"[!-\[\]-~]([ -\[\]-~]{0,14}[!-\[\]-~])?"
_MAX_PORT = 65535


@dataclass(frozen=True)
class AllowedSender:
    network: ipaddress.IPv4Network | ipaddress.IPv6Network
    ae_title: str | None  # None allows any

    @classmethod
    def parse_text(cls, text: str) -> AllowedSender:
        """
        >>> AllowedSender.parse_text("CT1@10.1.2.0/24")
        AllowedSender(network=IPv4Network('10.1.2.0/24'), ae_title='CT1')
        """
        ae_title, separator, address = text.rpartition("@")
        with suppress(ValueError):
            network = ipaddress.ip_network(address)
            if network.prefixlen and (not separator or re.fullmatch(_AE_TITLE_PATTERN, ae_title)):
                return cls(network, ae_title or None)
        raise SrrlError(
            ErrorCode.BAD_DICOM_SETTINGS,
            f"--dicom-allow {text} is invalid. Give a sender's IP address or subnet, with an "
            "optional AE title, such as CT1@10.1.2.3 or 10.1.2.0/24.",
        )


@dataclass(frozen=True)
class PacsAddress:
    ae_title: str
    host: str
    port: int

    @classmethod
    def parse_text(cls, text: str) -> PacsAddress:
        """
        >>> PacsAddress.parse_text("ARCHIVE@[::1]:104")
        PacsAddress(ae_title='ARCHIVE', host='::1', port=104)
        """
        pattern = (
            rf"(?P<title>{_AE_TITLE_PATTERN})@(?P<host>[\w.-]+|\[[\w:.]+\]):(?P<port>\d{{1,5}})"
        )
        match = re.fullmatch(pattern, text, re.ASCII)
        if match is None or not 0 < int(match["port"]) <= _MAX_PORT:
            message = f"--pacs {text} is invalid. Give TITLE@HOST:PORT, such as PACS@10.1.2.9:104."
            raise SrrlError(ErrorCode.BAD_DICOM_SETTINGS, message)
        return cls(match["title"], match["host"].strip("[]"), int(match["port"]))


@dataclass(frozen=True)
class DicomSettings:
    port: int | None = None  # None disables the listener
    host: str = "127.0.0.1"
    ae_title: str = DEFAULT_AE_TITLE
    allowed_senders: tuple[AllowedSender, ...] = ()  # if empty, `host` must be loopback
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_client_ca: Path | None = None
    quota_gb: float = DEFAULT_QUOTA_GB
    retention_days: float = DEFAULT_RETENTION_DAYS
    pacs: PacsAddress | None = None
    pacs_tls_ca: Path | None = None
    max_associations: int = 16
    max_instance_bytes: int = 2**30  # an Enhanced CT of 2,000 frames of 512 x 512
    timeout_seconds: float = 60

    def __post_init__(self) -> None:
        is_valid_by_message = {
            "--ae-title needs 1 to 16 ASCII characters, with no backslash or outer space.": (
                re.fullmatch(_AE_TITLE_PATTERN, self.ae_title)
            ),
            f"--dicom-port must be from 0 to {_MAX_PORT}.": 0 <= (self.port or 0) <= _MAX_PORT,
            "--dicom-quota-gb must be a positive number.": 0 < self.quota_gb < math.inf,
            "--dicom-retention-days must be a positive number.": self.retention_days > 0,
            "--dicom-host, --dicom-allow and --dicom-tls-ca require --dicom-port.": (
                self.port is not None
                or not (self.host != "127.0.0.1" or self.allowed_senders or self.tls_client_ca)
            ),
            "--dicom-tls-key and --dicom-tls-ca require --dicom-tls-cert.": (
                self.tls_cert or not (self.tls_key or self.tls_client_ca)
            ),
            "--dicom-tls-cert requires --dicom-port or --pacs-tls-ca.": (
                not self.tls_cert or self.port is not None or self.pacs_tls_ca
            ),
            "--pacs-tls-ca requires --pacs.": self.pacs or not self.pacs_tls_ca,
        }
        for message, is_valid in is_valid_by_message.items():
            if not is_valid:
                raise SrrlError(ErrorCode.BAD_DICOM_SETTINGS, message)

    def allows_sender(self, host: str, ae_title: str | None = None) -> bool:
        """Without `ae_title`, return whether any title is allowed from the address `host`."""
        address = ipaddress.ip_address(host)
        if not self.allowed_senders:
            return address.is_loopback
        return any(
            address in sender.network and (ae_title is None or sender.ae_title in (None, ae_title))
            for sender in self.allowed_senders
        )

    def create_listener_context(self) -> ssl.SSLContext | None:
        if not self.tls_cert:
            return None
        return self._create_context(ssl.PROTOCOL_TLS_SERVER, self.tls_client_ca, "--dicom-tls-ca")

    def create_pacs_context(self) -> ssl.SSLContext | None:
        if not self.pacs_tls_ca:
            return None
        return self._create_context(ssl.PROTOCOL_TLS_CLIENT, self.pacs_tls_ca, "--pacs-tls-ca")

    def _create_context(self, protocol: int, ca_path: Path | None, option: str) -> ssl.SSLContext:
        """The context trusts only `ca_path`, and not the system's authorities."""
        context = ssl.SSLContext(protocol)
        try:
            if ca_path:
                context.load_verify_locations(ca_path)
                context.verify_mode = ssl.CERT_REQUIRED
            if self.tls_cert:
                option = "--dicom-tls-cert and --dicom-tls-key"
                context.load_cert_chain(self.tls_cert, self.tls_key, password="")
        except OSError as error:
            message = f"Cannot use {option}: {error}. Give valid files in PEM."
            raise SrrlError(ErrorCode.BAD_TLS, message) from None
        return context
