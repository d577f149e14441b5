"""The objects that any PACS can display: the Encapsulated PDF and the key images."""

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.sr.coding import Code
from pydicom.uid import EncapsulatedPDFStorage

from srrl_app.export import signing
from srrl_app.export.dicom import header
from srrl_app.export.key_images import KeyImages, compose_key_image, format_caption
from srrl_app.export.pdf.document import DOCUMENT_TITLE
from srrl_app.export.report import Report

_IMAGING_REPORT = Code("18748-4", "LN", "Diagnostic imaging study")


def build_encapsulated_pdf(report: Report, pdf: bytes, image: Dataset) -> Dataset:
    """`image` is a CT image of the study."""
    dataset = hd.SOPClass(
        image.StudyInstanceUID,
        sop_class_uid=EncapsulatedPDFStorage,
        modality="DOC",
        **header.build_header(report, header.PDF),
    )
    dataset.copy_patient_and_study_information(image)
    dataset.ConversionType = "WSD"
    dataset.AcquisitionDateTime = None
    dataset.BurnedInAnnotation = "YES"
    dataset.DocumentTitle = f"{DOCUMENT_TITLE}. {signing.format_status(report)}"
    dataset.ConceptNameCodeSequence = [hd.sr.CodedConcept.from_code(_IMAGING_REPORT)]
    dataset.VerificationFlag = "VERIFIED" if report.is_signed else "UNVERIFIED"
    dataset.SourceInstanceSequence = [_build_reference(image)]
    dataset.MIMETypeOfEncapsulatedDocument = "application/pdf"
    dataset.EncapsulatedDocument = pdf + b"\0" * (len(pdf) % 2)
    dataset.EncapsulatedDocumentLength = len(pdf)
    header.add_predecessor(dataset, report, header.PDF)
    return dataset


def build_secondary_capture(report: Report, images: KeyImages, image: Dataset) -> Dataset:
    """`image` is the CT image that `images` show. The instance number is the nodule's number."""
    dataset = hd.sc.SCImage(
        np.asarray(compose_key_image(report, images)),
        "RGB",
        8,
        "PATIENT",
        image.StudyInstanceUID,
        patient_orientation=("L", "P"),
        **header.build_header(report, header.KEY_IMAGES, images.item.number),
    )
    dataset.copy_patient_and_study_information(image)
    dataset.ConversionType = "WSD"
    dataset.BodyPartExamined = "CHEST"
    dataset.BurnedInAnnotation = "YES"  # it has the study dates
    dataset.ImageComments = format_caption(images.item)
    dataset.SourceImageSequence = [_build_reference(image)]
    return dataset


def _build_reference(image: Dataset) -> Dataset:
    reference = Dataset()
    reference.ReferencedSOPClassUID = image.SOPClassUID
    reference.ReferencedSOPInstanceUID = image.SOPInstanceUID
    return reference
