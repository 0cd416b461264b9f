"""Why an image or a study was not assessed. The codes are stable."""

from birads.codes import ExplainedCode

MAX_STUDY_IMAGES = 200
"""How many usable images of one study are kept and assessed."""

_NO_VIEW = (
    "The header names no view. Have the device or PACS fill in View Code Sequence or "
    "View Position, and send the image again."
)


class Reason(ExplainedCode):
    NO_MODEL = (
        "no_model",
        "This site has no promoted model. Train or import one, then run `densa model promote`.",
    )
    NO_USABLE_IMAGE = (
        "no_usable_image",
        "No image of the study can be assessed. See the reason for each image.",
    )
    PATIENT_MISMATCH = (
        "patient_mismatch",
        "The study's images name different patients. Correct it in PACS and send it again.",
    )
    REASSIGNED = (
        "reassigned",
        "The earlier result is withdrawn. Its images belong to another patient or order.",
    )
    MODEL_FAULT = (
        "model_fault",
        "The model gave no usable score. Check the site with `densa status`.",
    )
    WITHHELD = (
        "withheld",
        "The site withholds a random share of results, to keep some readings independent.",
    )
    ERASED = (
        "erased",
        "The patient was erased, so her images are not stored. See `densa patients readmit`.",
    )
    UNREADABLE = (
        "unreadable",
        "The file is not a readable DICOM object. Export or send it again as a DICOM file.",
    )
    READ_FAULT = (
        "read_fault",
        "The host failed to read the file. Check its permissions, the disk and the free memory.",
    )
    TOO_MANY_IMAGES = (
        "too_many_images",
        f"The study has {MAX_STUDY_IMAGES} usable images already. Check that the device gives "
        "each study its own UID.",
    )
    TOO_LARGE = "too_large", "The object is larger than any 2D mammogram, so it was not decoded."
    MISSING_UID = (
        "missing_uid",
        "The object lacks a study or instance UID. Export it again from PACS.",
    )
    UNDECODABLE = (
        "undecodable",
        "The pixels are damaged, or compressed in an unsupported way. Send the image uncompressed.",
    )
    DECODER_FAILED = (
        "decoder_failed",
        "Decoding crashed or ran past its limit of time or memory. Send the image uncompressed.",
    )
    NOT_A_MAMMOGRAM = (
        "not_a_mammogram",
        "The object is not a digital mammogram for presentation.",
    )
    FOR_PROCESSING = (
        "for_processing",
        "This is a raw image (for processing). Send the image for presentation.",
    )
    TOMOSYNTHESIS = (
        "tomosynthesis",
        "A tomosynthesis volume or slice is not assessed. Send the synthetic or true 2D views.",
    )
    SYNTHETIC_2D = (
        "synthetic_2d",
        "A synthetic 2D image is not assessed, unless the site sets screening.synthetic_2d.",
    )
    TRUE_2D_PREFERRED = (
        "true_2d_preferred",
        "The study has a true 2D image of this view, which is used in place of the synthetic one.",
    )
    COMPUTED_RADIOGRAPHY = (
        "computed_radiography",
        "An image from a storage plate is not assessed, unless the site admits those.",
    )
    FILM = "film", "Scanned film is not assessed, unless the site admits it."
    UNKNOWN_IMAGE_TYPE = (
        "unknown_image_type",
        "The third value of Image Type is not one that is known to mean a plain 2D view.",
    )
    OWN_RESULT = "own_result", "This is a result that Densa wrote."
    CONTRAST = "contrast", "Contrast-enhanced images are not assessed."
    BIOPSY = "biopsy", "Biopsy and stereotactic images are not assessed."
    SPECIMEN = "specimen", "Specimen images are not assessed."
    QUALITY_CONTROL = "quality_control", "Quality-control exposures are not assessed."
    TEST_PATIENT = "test_patient", "The patient ID is one that the site uses for test exposures."
    MALE_PATIENT = "male_patient", "Density is not assessed for male patients."
    SPOT_OR_MAGNIFIED = (
        "spot_or_magnified",
        "Spot compression and magnification views are not assessed.",
    )
    IMPLANT = "implant", "A view with an implant that was not displaced is not assessed."
    PARTIAL_VIEW = "partial_view", "A view of only part of the breast is not assessed."
    NON_STANDARD_VIEW = "non_standard_view", "Only CC and MLO views are assessed."
    UNKNOWN_LATERALITY = (
        "unknown_laterality",
        "The header does not say which one breast this is. Correct it in PACS and send it again.",
    )
    TOO_SMALL = "too_small", "The image has too few pixels to be a mammogram."
    NO_BREAST = "no_breast", "The pixels do not show a breast against a dark background."
    NO_TISSUE = "no_tissue", "The pixels show a pattern, text or noise, and not breast tissue."

    def sentence_for(self, view: str | None) -> str:
        """Return the sentence for one image. A missing view shares the non-standard view's code."""
        return _NO_VIEW if self is Reason.NON_STANDARD_VIEW and not view else self.sentence


DAMAGED_REASONS = (Reason.UNDECODABLE, Reason.DECODER_FAILED)
"""The reasons for which another copy of the same object may still decode."""
