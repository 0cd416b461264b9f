"""The Mammography CAD SR: what it says, and what three validators say of it."""

import copy
import re
import subprocess
from pathlib import Path

import pytest
from pydicom import uid
from pydicom.sr.codedict import codes

from birads.cautions import Caution
from birads.errors import DensaError
from birads.reasons import Reason
from dicom_bridge import views
from dicom_bridge.results import cad_report
from dicom_bridge.results.report_content import CATEGORIES, COMPOSITION
from tests.support.daemons import system_peer
from tests.support.images import today
from tests.support.in_process_site import mock_pacs
from tests.support.pacs import faults

# Two faults of PixelMed's own definitions. The IOD forbids the relationship that it asks for, which
# `test_the_validators_find_a_broken_tree` shows. Its name for 111024 has two spaces.
_FAULTS_OF_PIXELMED = re.compile(
    r"Error: Template 4007 .*: Incorrect relationship - expected CONTAINS - found HAS PROPERTIES$"
    r'|Warning: .*different code meaning \("Failed Analyses"\).*\("Failed  Analyses"\)$'
)


@pytest.fixture
def report_of(local_site, pacs):
    local_site.site.settings_file.change(
        {"results.report": "mammography-cad", "results.summary": False}
    )

    def send(images):
        result = local_site.take(images)
        local_site.deliver()
        return result, pacs[-1]

    return send


def pixelmed(report, folder):
    java, jar = system_peer("java", "default-jre-headless"), Path("/usr/share/java/pixelmed.jar")
    if not jar.exists():
        system_peer(jar.name, "libpixelmed-java")
    report.save_as(path := folder / "validated.dcm", enforce_file_format=True)
    # Its style sheet is larger than Java's default limits for XPath.
    options = [f"-Djdk.xml.xpath{each}Limit=0" for each in ("ExprOp", "ExprGrp", "TotalOp")]
    options += ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", jar]
    command = [java, *options, "com.pixelmed.validate.DicomSRValidator", path]
    done = subprocess.run(command, capture_output=True, text=True)
    lines = (done.stdout + done.stderr).splitlines()
    assert "Found Root Template TID_4000 (MammographyCADDocumentRoot)" in lines, lines
    assert "IOD validation complete" in lines, lines
    found = (line for line in lines if not re.match("Found |Root Template Val|IOD val|$", line))
    return [line for line in found if not _FAULTS_OF_PIXELMED.match(line)]


def items(parent, code):
    """All descendants with that concept name."""
    for item in parent.get("ContentSequence", ()):
        if "ConceptNameCodeSequence" in item and item.ConceptNameCodeSequence[0].CodeValue == code:
            yield item
        yield from items(item, code)


def values(parent, code):
    return [
        item.get("TextValue") or item.get("UID") or item.ConceptCodeSequence[0].CodeValue
        for item in items(parent, code)
    ]


def findings(report):
    return {
        values(each, "112039")[0]: (*values(each, COMPOSITION.value), *values(each, "111056"))
        for each in items(report, "111059")
    }


def library(report):
    (container,) = items(report, "111028")
    return {
        each.ReferencedSOPSequence[0].ReferencedSOPInstanceUID: (
            *values(each, "111027"),
            *values(each, "111031"),
        )
        for each in container.get("ContentSequence", ())
    }


def test_the_codes_are_those_of_the_standard():
    assert (cad_report.SIDES["L"], cad_report.SIDES["R"]) == (
        codes.CID6022.LeftBreast,
        codes.CID6022.RightBreast,
    )
    for name, code in cad_report.VIEWS.items():
        assert code in codes.CID4014
        assert views.VIEW_CONCEPT_NAMES[code.value] == name


def test_it_gives_the_study_and_each_breast_and_is_known_when_it_comes_back(
    report_of, local_site, tmp_path
):
    images = today(density="a")[:2] + today(density="d")[3:]
    result, report = report_of([*images, today(PartialView="YES")[2]])
    left, right = (result.breasts[side].density for side in ("left", "right"))
    assert left < right
    assert findings(report) == {
        "Study": (CATEGORIES[right].value, "111150"),
        "Left breast": (CATEGORIES[left].value, "111151"),
        "Right breast": (CATEGORIES[right].value, "111151"),
    }
    assert library(report) == {
        each.SOPInstanceUID: (
            cad_report.SIDES[each.ImageLaterality].value,
            each.ViewCodeSequence[0].CodeValue,
        )
        for each in images
    }
    (series,) = report.CurrentRequestedProcedureEvidenceSequence[0].ReferencedSeriesSequence
    assert {each.ReferencedSOPInstanceUID for each in series.ReferencedSOPSequence} == {
        *library(report)
    }
    (text,) = values(report, "111033")
    study_line, left_line, right_line = (line for line in text.splitlines() if "Score" in line)
    assert f"Score {result.score:.2f}," in study_line
    for side, line in (("left", left_line), ("right", right_line)):
        breast = result.breasts[side]
        assert line.startswith(f"{side.title()} breast: category {breast.density}.")
        assert f"Score {breast.score:.2f}," in line
    assert "Kind of image: 2D." in text
    assert f"Caution: {Caution.FEW_VIEWS.sentence}" in text
    assert f"Caution: {Caution.FORCED_MODEL.sentence}" in text
    assert text.endswith(result.notice)
    assert (report.SOPClassUID, report.PatientName, report.VerificationFlag) == (
        uid.MammographyCADSRStorage,
        images[0].PatientName,
        "UNVERIFIED",
    )
    assert faults(report, tmp_path) == []

    assert local_site.take([report]) == result
    returned = local_site.site.catalogue.of_study(result.study_instance_uid)
    assert [each.reason for each in returned].count(Reason.OWN_RESULT) == 1


def test_a_revision_and_a_withdrawal_name_what_they_replace(report_of, tmp_path):
    _, first = report_of(today()[:1])
    _, second = report_of(today()[1:3])
    _, withdrawal = report_of(today(PatientID="OTHER")[3:])
    assert [*findings(first)] == ["Study", "Left breast"]
    assert values(second, "112040")[:2] == values(first, "112040")
    assert "Revision 2 replaces revision 1" in values(second, "111033")[0]
    assert (findings(withdrawal), withdrawal.PatientID) == ({}, "ACC1")
    assert values(withdrawal, "111033")[0].startswith("Not assessed")
    assert values(withdrawal, "111017") + values(withdrawal, "111065") == ["111245", "111224"]
    assert {
        each.ReferencedSOPSequence[0].ReferencedSOPInstanceUID
        for each in withdrawal.PredecessorDocumentsSequence[0].ReferencedSeriesSequence
    } == {first.SOPInstanceUID, second.SOPInstanceUID}
    assert faults(second, tmp_path) + faults(withdrawal, tmp_path) == []


def test_images_that_cannot_be_referenced_still_get_their_result(report_of, tmp_path):
    result, report = report_of(today(SeriesInstanceUID=None)[:1])
    assert findings(report)["Study"][0] == CATEGORIES[result.density].value
    assert (library(report), values(report, "111065")) == ({}, ["111225"])
    assert faults(report, tmp_path) == []


def test_a_pacs_that_refuses_the_class_is_named_and_gets_another(local_site):
    settings = local_site.site.settings_file
    with mock_pacs(without=[uid.MammographyCADSRStorage]) as pacs:
        settings.change({"results.pacs": pacs.address, "results.report": "mammography-cad"})
        local_site.take(today()[:1])
        with pytest.raises(DensaError, match="Mammography CAD SR"):
            local_site.deliver()
        settings.change({"results.report": "comprehensive"})
        local_site.deliver()
    assert pacs[-1].SOPClassUID == uid.ComprehensiveSRStorage


@pytest.mark.slow
def test_pixelmed_accepts_a_revision_and_a_study_that_was_not_assessed(report_of, tmp_path):
    report_of(today()[:1])
    assert pixelmed(report_of(today()[1:])[1], tmp_path) == []
    _, report = report_of(today("IMPLANT", BreastImplantPresent="YES"))
    assert "implant that was not displaced" in values(report, "111033")[0]
    assert pixelmed(report, tmp_path) + faults(report, tmp_path) == []


@pytest.mark.slow
def test_the_validators_find_a_broken_tree(report_of, tmp_path):
    report = copy.deepcopy(report_of(today())[1])
    study, left, right = items(report, "111059")
    next(items(study, COMPOSITION.value)).RelationshipType = "CONTAINS"
    next(items(left, COMPOSITION.value)).ConceptCodeSequence[0].CodeValue = "129793001"
    del right.ContentSequence[0]
    next(items(report, "111064")).RelationshipType = "HAS OBS CONTEXT"
    told = "\n".join(pixelmed(report, tmp_path))
    for fault in (
        "illegal relationship CONTAINS",
        "129793001.* not found in context group 6000",
        "Rendering Intent.*Missing required content item",
        "Summary of Detections.*expected CONTAINS - found HAS OBS CONTEXT",
    ):
        assert re.search(fault, told), told
    assert any("contains CODE" in each for each in faults(report, tmp_path))
