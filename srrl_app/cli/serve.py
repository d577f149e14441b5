"""`srrl serve`: the REST API, the viewer and the DICOM receiver."""

import argparse
import os
from pathlib import Path

from srrl_app.cli.options import add_model_options, format_option
from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.receiver.settings import AllowedSender, DicomSettings, PacsAddress
lazy from srrl_app.server import runner
lazy from srrl_app.server.settings import Settings

_HELP_BY_SECRET = {
    "token": "the token that clients must send; required beyond loopback",
    "archive_token": "a bearer token for the archive",
    "archive_password": "the password of --archive-user",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--studies",
        metavar="DIR_OR_URL",
        help="a directory of scans, or a DICOMweb root (or SRRL_STUDIES)",
    )
    add("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    add("--port", type=int, default=8000, help="(default: %(default)s)")
    add_model_options(parser)
    add(
        "--data-dir",
        type=Path,
        metavar="DIR",
        help="for reads and received scans (or SRRL_DATA_DIR; default: the user's data directory)",
    )
    add("--labels", type=Path, metavar="DIR", help="where stock Slicer's Submit saves masks")
    add("--stock-ohif", type=Path, metavar="DIR", help="also serve MONAI Label's OHIF build")

    add = parser.add_argument_group(
        "security", "Other users can read a command line, so prefer a secret's variable or file."
    ).add_argument
    add("--tls-cert", type=Path, metavar="FILE", help="serve HTTPS with this PEM certificate")
    add("--tls-key", type=Path, metavar="FILE", help="its private key")
    for option, help_text in (
        ("--allow-host", "a host name by which clients address this server"),
        ("--allow-origin", "another origin whose pages may call it, such as https://pacs.example"),
    ):
        add(option, action="append", default=[], metavar="NAME", help=f"{help_text}; repeatable")
    add("--archive-user", metavar="NAME", help="a user of the archive (or SRRL_ARCHIVE_USER)")
    for name, help_text in _HELP_BY_SECRET.items():
        option, variable = format_option(name), f"SRRL_{name.upper()}"
        add(option, metavar="TEXT", help=f"{help_text} (or {variable})")
        add(f"{option}-file", type=Path, metavar="FILE", help=f"(or {variable}_FILE)")
    for name in ("studies", "archive_user", "data_dir"):
        parser.set_defaults(**{name: os.environ.get(f"SRRL_{name.upper()}") or None})
    _add_dicom_arguments(parser)


def _add_dicom_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("DICOM receiver and PACS").add_argument
    add("--dicom-port", type=int, metavar="PORT", help="accept C-ECHO and C-STORE on this port")
    for option, default, metavar, help_text in (
        ("--ae-title", DicomSettings.ae_title, "TITLE", "this server's AE title"),
        ("--dicom-host", DicomSettings.host, "HOST", "the address of --dicom-port"),
        ("--dicom-quota-gb", DicomSettings.quota_gb, "GB", "the limit of received instances"),
        ("--dicom-retention-days", DicomSettings.retention_days, "DAYS", "how long they are kept"),
    ):
        help_text += " (default: %(default)s)"
        add(option, type=type(default), default=default, metavar=metavar, help=help_text)
    add(
        "--dicom-allow",
        action="append",
        default=[],
        metavar="[TITLE@]ADDRESS",
        help="an allowed sender's IP address or subnet; repeatable; required beyond loopback",
    )
    add("--pacs", metavar="TITLE@HOST:PORT", help="send each read that is signed from now on")
    for option, help_text in (
        ("--dicom-tls-cert", "require TLS on --dicom-port, with this PEM certificate"),
        ("--dicom-tls-key", "its private key"),
        ("--dicom-tls-ca", "require senders to have a certificate from this authority"),
        ("--pacs-tls-ca", "connect to --pacs with TLS, and trust this authority"),
    ):
        add(option, type=Path, metavar="FILE", help=help_text)


def run(arguments: argparse.Namespace) -> None:
    settings = Settings(
        studies=arguments.studies,
        host=arguments.host,
        port=arguments.port,
        model=arguments.model,
        device=arguments.device,
        token=read_secret(arguments, "token"),
        archive_token=read_secret(arguments, "archive_token"),
        archive_user=arguments.archive_user,
        archive_password=read_secret(arguments, "archive_password"),
        tls_cert=arguments.tls_cert,
        tls_key=arguments.tls_key,
        allowed_hosts=tuple(arguments.allow_host),
        allowed_origins=tuple(origin.lower().rstrip("/") for origin in arguments.allow_origin),
        stock_ohif=arguments.stock_ohif,
        labels=arguments.labels,
        data_directory=arguments.data_dir,
        dicom=_build_dicom_settings(arguments),
    )
    runner.run_server(settings)


def _build_dicom_settings(arguments: argparse.Namespace) -> DicomSettings:
    return DicomSettings(
        port=arguments.dicom_port,
        host=arguments.dicom_host,
        ae_title=arguments.ae_title,
        allowed_senders=tuple(map(AllowedSender.parse_text, arguments.dicom_allow)),
        tls_cert=arguments.dicom_tls_cert,
        tls_key=arguments.dicom_tls_key,
        tls_client_ca=arguments.dicom_tls_ca,
        quota_gb=arguments.dicom_quota_gb,
        retention_days=arguments.dicom_retention_days,
        pacs=None if arguments.pacs is None else PacsAddress.parse_text(arguments.pacs),
        pacs_tls_ca=arguments.pacs_tls_ca,
    )


def read_secret(arguments: argparse.Namespace, name: str) -> str | None:
    """Options take precedence over the environment and, within each, text over a file."""
    variable = f"SRRL_{name.upper()}"
    for text, file in (
        (getattr(arguments, name, None), getattr(arguments, f"{name}_file", None)),
        (os.environ.get(variable), os.environ.get(f"{variable}_FILE")),
    ):
        if text is not None:
            return str(text)
        if file:
            try:
                return Path(file).read_text(encoding="utf-8-sig").strip("\r\n")
            except UnicodeDecodeError:
                message = f"{file} is not UTF-8 text. Save the secret in that encoding."
                raise SrrlError(ErrorCode.BAD_VALUE, message, field=name) from None
    return None
