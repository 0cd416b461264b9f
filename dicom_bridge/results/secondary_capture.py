"""The summary as a Secondary Capture, which any workstation can show."""

from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset

from dicom_bridge.results.document import ResultDocument
from dicom_bridge.results.summary_image import draw_summary

SERIES_NUMBER = 9500


def build_secondary_capture(document: ResultDocument) -> Dataset:
    instance, image = document.instance, Dataset()
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    image.SOPClassUID, image.SOPInstanceUID = instance.sop_class, instance.sop_uid
    image.StudyInstanceUID = document.result.study_instance_uid
    image.SeriesInstanceUID = instance.series_uid
    image.SeriesNumber, image.InstanceNumber = SERIES_NUMBER + document.ordinal, 1
    image.Modality, image.ConversionType = "OT", "WSD"
    image.ImageType = ["DERIVED", "SECONDARY"]
    image.ImageLaterality, image.PatientOrientation = "U", None
    image.BurnedInAnnotation = "YES"
    image.WindowCenter, image.WindowWidth = 128, 256
    used = [each.instance for each in document.sources if each.result.used and each.instance]
    if used:
        image.SourceImageSequence = [each.reference() for each in used]
    if note := document.replacement_note:
        image.ImageComments = note
        image.ReferencedImageSequence = [each.instance.reference() for each in document.replaced]
    image.set_pixel_data(draw_summary(document), "MONOCHROME2", 8, generate_instance_uid=False)
    return document.stamp(image, "density summary")
