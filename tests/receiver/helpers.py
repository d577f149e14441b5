"""Real listeners, senders and a PACS on loopback."""

import io
import socket
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field

from pydicom.uid import ExplicitVRLittleEndian
from pynetdicom import AE, AllStoragePresentationContexts, build_context, evt
from pynetdicom.sop_class import Verification

from srrl_app.receiver.instances import parse_instance
from srrl_app.receiver.listener import Listener
from srrl_app.receiver.settings import DicomSettings


def encode_dataset(dataset):
    dataset.save_as(buffer := io.BytesIO(), enforce_file_format=True)
    return buffer.getvalue()


def store_datasets(store, datasets):
    """Store as one released association does, with no network."""
    store.recover_transfers()
    for content in map(encode_dataset, datasets):
        store.store_instance(parse_instance(content), content)
    store.end_transfers({dataset.SeriesInstanceUID for dataset in datasets}, is_interrupted=False)


@contextmanager
def run_listener(store, **settings):
    """Yield the port of a listener in this process."""
    store.recover_transfers()
    with socket.create_server(("127.0.0.1", 0)) as bound:
        listener = Listener(bound, DicomSettings(port=0, **settings), store)
        threading.Thread(target=listener.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield bound.getsockname()[1]
        finally:
            listener.shutdown()


@contextmanager
def open_association(port, datasets=(), calling_title="CT1", ae_title="SRRL", **options):
    """Propose C-ECHO, and the class and transfer syntax of each dataset."""
    pairs = {(each.SOPClassUID, each.file_meta.TransferSyntaxUID) for each in datasets}
    contexts = [build_context(*pair) for pair in [(Verification, ExplicitVRLittleEndian), *pairs]]
    association = AE(calling_title).associate("127.0.0.1", port, contexts, ae_title, **options)
    try:
        yield association
    finally:
        association.release()


def send_datasets(port, datasets):
    """Return each C-STORE's status."""
    with open_association(port, datasets) as association:
        return [association.send_c_store(dataset).get("Status") for dataset in datasets]


@dataclass
class Pacs:
    status_by_modality: dict = field(default_factory=dict)
    stored: list = field(default_factory=list)

    def handle_store(self, event):
        status = self.status_by_modality.get(event.dataset.Modality, 0)
        if status == 0:
            self.stored.append(event.dataset)
        return status


@contextmanager
def run_pacs(port, tls_context=None):
    pacs, entity = Pacs(), AE("PACS")
    entity.supported_contexts = AllStoragePresentationContexts
    entity.require_called_aet = True
    handlers = [(evt.EVT_C_STORE, pacs.handle_store)]
    server = entity.start_server(("127.0.0.1", port), False, tls_context, handlers)
    try:
        yield pacs
    finally:
        server.shutdown()
