"""Choose the presentation contexts that the listener accepts."""

from collections import defaultdict
from collections.abc import Iterable

from pydicom.uid import UID
from pynetdicom import build_context, register_uid
from pynetdicom.presentation import PresentationContext
from pynetdicom.service_class import ServiceClass, StorageServiceClass, VerificationServiceClass
from pynetdicom.sop_class import uid_to_service_class

from srrl_app.scan.dicom.pixels import is_possibly_lossy, is_supported_syntax
from srrl_app.scan.dicom.series import is_ct_image


def build_supported_contexts(proposals: Iterable[PresentationContext]) -> list[PresentationContext]:
    """Accept any storage class in any syntax, but CT only in one that can be decoded.

    The sender's order is kept, so it need not transcode. A lossy syntax is the last choice.
    """
    syntaxes_by_class: dict[UID, list[UID]] = defaultdict(list)
    # The order is per class, and only a proposal of several syntaxes expresses one.
    for proposal in sorted(proposals, key=lambda each: len(each.transfer_syntax) == 1):
        if proposal.abstract_syntax and _is_served_class(proposal.abstract_syntax):
            syntaxes_by_class[proposal.abstract_syntax] += proposal.transfer_syntax
    contexts = []
    for sop_class, syntaxes in syntaxes_by_class.items():
        if is_ct_image({"SOPClassUID": sop_class}):
            syntaxes = list(filter(is_supported_syntax, syntaxes))
        syntaxes.sort(key=lambda syntax: is_possibly_lossy({"TransferSyntaxUID": syntax}))
        # An empty list selects pynetdicom's defaults, which the sender did not propose.
        contexts.append(build_context(sop_class, list(syntaxes) or None))
    return contexts


def _is_served_class(sop_class: UID) -> bool:
    """A study can contain a vendor's private objects, and a refusal would stop its transfer."""
    service_class = uid_to_service_class(sop_class)
    is_storage = sop_class.is_private or sop_class.keyword.removesuffix("Retired").endswith(
        "Storage"
    )
    if service_class is ServiceClass and is_storage and sop_class.is_valid:
        register_uid(sop_class, f"Storage_{sop_class.replace('.', '_')}", StorageServiceClass)
        return True
    return service_class in (StorageServiceClass, VerificationServiceClass)
