"""The structured report's object. Its SOP class decides which template it has."""

from highdicom import sr
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.sr.coding import Code

from dicom_bridge.results import cad_report
from dicom_bridge.results.document import ResultDocument, SopInstance, SourceImage
from dicom_bridge.results.measurement_report import measurement_report

SERIES_NUMBER = 9000
SR_CLASSES: dict[str, type[sr.ComprehensiveSR | sr.Comprehensive3DSR]] = {
    uid.Comprehensive3DSRStorage: sr.Comprehensive3DSR,
    uid.ComprehensiveSRStorage: sr.ComprehensiveSR,
    uid.MammographyCADSRStorage: sr.ComprehensiveSR,  # highdicom lacks it. The modules are the same
}

_TYPE_2 = ("PatientID", "PatientName", "PatientBirthDate", "PatientSex")
_TYPE_2_OF_STUDY = ("AccessionNumber", "StudyID", "StudyDate", "StudyTime")


def build_structured_report(document: ResultDocument) -> Dataset:
    if document.instance.sop_class != uid.MammographyCADSRStorage:
        return _report(document, measurement_report(document), document.sources)
    placeholder = sr.ContainerContentItem(Code("111036", "DCM", "Mammography CAD Report"))
    placeholder.ContentSequence = sr.ContentSequence()
    report = _report(document, placeholder, cad_report.library_images(document))
    report.update(cad_report.cad_content(document))
    report.SOPClassUID = report.file_meta.MediaStorageSOPClassUID = uid.MammographyCADSRStorage
    return report


def _report(
    document: ResultDocument, content: Dataset | sr.MeasurementReport, sources: list[SourceImage]
) -> Dataset:
    instance = document.instance
    evidence = [source.instance for source in sources if source.instance]
    earlier = [each.instance for each in document.replaced]
    report = SR_CLASSES[instance.sop_class](
        evidence=[_evidence_stub(document, each) for each in evidence or [instance]],
        content=content,
        series_instance_uid=instance.series_uid,
        series_number=SERIES_NUMBER + document.result.revision,
        sop_instance_uid=instance.sop_uid,
        instance_number=1,
        is_complete=True,
        previous_versions=[_evidence_stub(document, each) for each in earlier] or None,
    )
    if not evidence:  # highdicom takes the study from the evidence, so it was given some
        report.pop("CurrentRequestedProcedureEvidenceSequence", None)
    report.pop("ContributingEquipmentSequence", None)
    return document.stamp(report, "density report")


def _evidence_stub(document: ResultDocument, instance: SopInstance) -> Dataset:
    """Build a data set for highdicom to reference. It has no demographics, which may be invalid."""
    stub = Dataset()
    stub.StudyInstanceUID = document.result.study_instance_uid
    stub.SeriesInstanceUID = instance.series_uid
    stub.SOPClassUID, stub.SOPInstanceUID = instance.sop_class, instance.sop_uid
    for keyword in (*_TYPE_2, *_TYPE_2_OF_STUDY):
        setattr(stub, keyword, None)
    return stub
