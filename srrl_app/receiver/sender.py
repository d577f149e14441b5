"""The Storage SCU: send datasets to the PACS."""

from collections.abc import Sequence

from pydicom import Dataset
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.status import STATUS_SUCCESS, STATUS_WARNING, code_to_category

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.receiver.instances import StoreStatus
from srrl_app.receiver.settings import DicomSettings

_CONNECTION_TIMEOUT_SECONDS = 10


def send_datasets(datasets: Sequence[Dataset], settings: DicomSettings) -> dict[str, str]:
    """Return the cause for each SOPInstanceUID that was refused. Raise if the connection fails."""
    association = _open_association(datasets, settings)
    try:
        causes = {each.SOPInstanceUID: _send_dataset(association, each) for each in datasets}
    finally:
        association.release()
    return {uid: cause for uid, cause in causes.items() if cause}


def _open_association(datasets: Sequence[Dataset], settings: DicomSettings) -> Association:
    assert settings.pacs is not None
    pacs, entity, context = settings.pacs, AE(settings.ae_title), settings.create_pacs_context()
    entity.connection_timeout = _CONNECTION_TIMEOUT_SECONDS
    entity.acse_timeout = entity.dimse_timeout = entity.network_timeout = settings.timeout_seconds
    for sop_class in {dataset.SOPClassUID for dataset in datasets}:
        for syntax in (ExplicitVRLittleEndian, ImplicitVRLittleEndian):
            entity.add_requested_context(sop_class, syntax)

    def configure_connection(event: evt.Event) -> None:
        # Otherwise a PACS that stops reading blocks the forwarder, and the server's exit.
        assert event.assoc.dul.socket and event.assoc.dul.socket.socket
        event.assoc.dul.socket.socket.settimeout(settings.timeout_seconds)

    try:
        association = entity.associate(
            pacs.host,
            pacs.port,
            ae_title=pacs.ae_title,
            tls_args=(context, pacs.host) if context else None,
            evt_handlers=[(evt.EVT_CONN_OPEN, configure_connection)],
        )
    except OSError, ValueError:
        message = "The host name of --pacs cannot be resolved."
        raise SrrlError(ErrorCode.PACS_UNREACHABLE, message) from None
    if association.is_established:
        return association
    if association.rejected_contexts:
        raise SrrlError(ErrorCode.PACS_REFUSED, "The PACS accepts none of the SOP classes.")
    message = f"Cannot connect to the PACS{', or TLS failed' if context else ''}."
    if association.is_rejected and (response := association.acceptor.primitive):
        message = f"The PACS rejected the association: {response.reason_str}."
    raise SrrlError(ErrorCode.PACS_UNREACHABLE, message)


def _send_dataset(association: Association, dataset: Dataset) -> str | None:
    """Return the cause of a failure."""
    try:
        status = association.send_c_store(dataset).get("Status")
    except ValueError:
        return f"it does not accept {dataset.SOPClassUID.name}"
    except RuntimeError:  # the association has ended
        status = None
    if status is None:
        return "the connection was lost"
    # A revision's UIDs are stable, so a duplicate is the object of an earlier attempt.
    is_stored = status == StoreStatus.DUPLICATE_INSTANCE or code_to_category(status) in (
        STATUS_SUCCESS,
        STATUS_WARNING,
    )
    return None if is_stored else f"status 0x{status:04X}"
