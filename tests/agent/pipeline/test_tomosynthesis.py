"""Studies with synthetic views, with volumes, and with volumes that are sent as slices."""

import sqlite3
import time
from contextlib import closing

import pytest
from pydicom import uid

from agent.home.site import Site
from agent.pipeline.image_storage import store_image
from agent.pipeline.ingest import import_files
from agent.pipeline.inspect import inspect_files
from agent.pipeline.predict import predict_files
from birads.cohort import patient_weights, served_images
from birads.header import ImageKind
from birads.split import Split
from dicom_bridge.results.summary_page import Page
from inference.bundle import Bundle
from inference.model import Model
from store.queue import Priority
from store.site.images import ImageStore
from store.site.spool import Arrival
from tests.support.daemons import RunningSite, densa_in_process, densa_json, eventually
from tests.support.images import another, save, slices, study, synthetic, today
from tests.support.recount import assert_counts_are_right
from tests.support.ris import inbox, label

BTO = uid.BreastTomosynthesisImageStorage


def _trained(site):
    return [example for split in Split for example in site.cohorts.select(split)]


def _used(result):
    return sorted((each.view, each.kind) for each in result.images if each.used)


def test_a_new_home_admits_synthetic_2d_and_an_absent_key_does_not(site, tmp_path):
    densa_in_process("init", "--site", "new", "--home", tmp_path / "new")
    assert Site(tmp_path / "new").settings.screening.synthetic_2d
    assert not site.settings.screening.synthetic_2d


def test_a_true_view_is_served_and_both_kinds_are_trained_on(tomosynthesis_site):
    site, images = tomosynthesis_site.site, study()
    label(site, {"ACC1": "b"})
    result = tomosynthesis_site.take([images[0], *map(synthetic, images[:2])])
    assert _used(result) == [("CC", "2d"), ("MLO", "synthetic_2d")]
    assert [each.reason for each in result.images if not each.used] == ["true_2d_preferred"]
    cohort = _trained(site)
    assert (len(cohort), sum(patient_weights(cohort))) == (3, pytest.approx(1))
    (served,) = served_images(cohort)
    assert sorted((cohort[row].view, cohort[row].kind) for row in served) == _used(result)


@pytest.mark.parametrize(
    ("make", "seconds"),
    [(lambda image: image, 0), (synthetic, 5), (lambda image: slices(image, 1)[0], 100)],
)
def test_how_long_four_views_wait(site, synthetic_decoders, tmp_path, monkeypatch, make, seconds):
    monkeypatch.setattr(time, "time", lambda now=time.time(): now)  # noqa: B008
    list(import_files(site, synthetic_decoders, save([*map(make, study())], tmp_path / "in")))
    assert site.db.value("SELECT due_at FROM queue") - time.time() == pytest.approx(seconds)


def test_a_second_slice_takes_back_the_first(tomosynthesis_site):
    site, image = tomosynthesis_site.site, study()[0]
    first, second, third = slices(image, 3)
    label(site, {"ACC1": "b"})
    assert _used(tomosynthesis_site.take([third])) == [("CC", "synthetic_2d")]
    result = tomosynthesis_site.take([first])
    assert (result.status, _trained(site)) == ("not_assessed", [])
    assert {(each.reason, each.kind) for each in result.images} == {("tomosynthesis", None)}
    assert tomosynthesis_site.take([third, first]) == result
    view = another(first, "a series of its own")
    result = tomosynthesis_site.take([second, view])
    assert [each.sop_instance_uid for each in result.images if each.used] == [view.SOPInstanceUID]
    assert len(_trained(site)) == len(list(site.home.glob("pictures/*/*.png"))) == 1
    assert_counts_are_right(site)


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ({"SOPClassUID": uid.UltrasoundImageStorage, "Modality": "US"}, "not_a_mammogram"),
        ({"QualityControlImage": "YES"}, "quality_control"),
    ],
)
def test_a_series_of_other_images_is_no_volume(local_site, attributes, reason):
    images = slices(today()[0], 6, ManufacturerModelName="another", **attributes)
    result = local_site.take(images)
    assert ({each.reason for each in result.images}, "route" in result.detail) == ({reason}, False)


def test_what_may_be_a_first_slice_from_pacs_is_not_trained_on_yet(
    site, synthetic_decoders, tmp_path
):
    decoded = synthetic_decoders.read(save(slices(study()[0], 1), tmp_path / "in")[0])
    store_image(site, decoded, Priority.LIVE, Arrival(sender="PACS"))
    label(site, {"ACC1": "b"})
    assert _trained(site) == []
    site.db.execute("UPDATE images SET received_at = '2020-01-01T00:00:00.000+00:00'")
    assert [each.kind for each in _trained(site)] == [ImageKind.SYNTHETIC_2D]


@pytest.mark.parametrize(
    ("attributes", "count", "kinds"),
    [
        ({}, 1, {"synthetic_2d"}),
        ({"SOPClassUID": BTO}, 2, {None}),
        ({"ManufacturerModelName": "another"}, 5, {"2d"}),
        ({"ManufacturerModelName": "another"}, 6, {None}),
        ({"ManufacturerModelName": "another", "ImageType": ["DERIVED", "PRIMARY", ""]}, 6, {None}),
    ],
)
def test_predict_and_inspect_count_the_files_of_a_series(
    synthetic_decoders, bundle, tmp_path, attributes, count, kinds
):
    files = save(slices(study()[0], count, **attributes), tmp_path)
    files += files[:1]  # the same image twice is no second slice
    model = Model(Bundle.read(bundle))
    (result,) = predict_files(files, model, synthetic_decoders).results
    inspected = inspect_files(files, None, synthetic_decoders)
    assert {each.kind for each in result.images} == {each.kind for each in inspected} == kinds
    assert (
        {result.status == "assessed"} == {each.eligible for each in inspected} == {kinds != {None}}
    )


@pytest.mark.parametrize(
    ("manufacturer", "advice"),
    [
        ("HOLOGIC, Inc.", "(C-View or Intelligent 2D)"),
        ("GE MEDICAL SYSTEMS", "(V-Preview)"),
        ("Agent", "V-Preview, Insight 2D, S-View)"),
    ],
)
def test_a_study_of_volumes_says_what_to_route(local_site, manufacturer, advice):
    volumes = study(SOPClassUID=BTO, NumberOfFrames=50, Manufacturer=manufacturer)
    result = local_site.take(volumes)
    assert (result.reason, advice in result.detail) == ("no_usable_image", True)
    not_admitted = synthetic(study()[0])
    assert "route" not in local_site.take([not_admitted]).detail


@pytest.mark.slow
def test_predict_names_the_kind_the_option_and_the_view_to_route(bundle, tmp_path):
    def printed(*arguments):
        return " ".join(densa_in_process(*arguments, tmp_path).stdout.split())

    volume = study("VOLUME", SOPClassUID=BTO, NumberOfFrames=50, Manufacturer="GE")[0]
    save([synthetic(study()[0]), volume], tmp_path)
    refused = printed("predict", "--model", bundle)
    assert "(V-Preview)" in refused
    assert "give --admit synthetic_2d." in refused
    assert "give --admit synthetic_2d." in printed("inspect")
    admitted = printed("predict", "--model", bundle, "--admit", "synthetic_2d")
    assert ("1 of 1 (synthetic 2D)" in admitted, "--admit" in admitted) == (True, False)


def test_pacs_and_the_ris_are_told_the_kind_and_the_view_to_route(
    tomosynthesis_site, pacs, monkeypatch
):
    drawn, draw = [], Page.text

    def record(page, at, text, *arguments, **options):
        drawn.append(text)
        draw(page, at, text, *arguments, **options)

    def outputs(images):
        """The text of the summary image, the SR and the ORU."""
        for each in (drawn, pacs, ris):
            each.clear()
        tomosynthesis_site.take(images)
        tomosynthesis_site.deliver()
        tomosynthesis_site.deliver_to_ris()
        (report,) = (each for each in pacs if each.Modality == "SR")
        texts = [each.value for each in report.iterall() if each.keyword == "TextValue"]
        return " ".join(drawn), " ".join(texts), *ris

    monkeypatch.setattr(Page, "text", record)
    with inbox() as ris:
        tomosynthesis_site.site.settings_file.change({"results.ris": ris.address})
        picture, report, message = outputs([synthetic(today()[0])])
        assert "synthetic 2D" in drawn
        assert "Kind of image: synthetic 2D." in report
        assert "Kind of image^L||synthetic_2d|" in message
        for text in (picture, report, message):
            assert "not validated on this kind of image" in text
        volume = today("VOLUME", SOPClassUID=BTO, NumberOfFrames=50, Manufacturer="SIEMENS")
        for text in outputs(volume[:1]):
            assert "Have PACS route the synthetic 2D view (Insight 2D)" in text


def test_slices_that_an_earlier_release_stored_are_set_aside(
    site, synthetic_decoders, tmp_path, monkeypatch
):
    images = study()
    files = save(
        [*slices(images[0], 2), *slices(images[1], 1), synthetic(images[2])], tmp_path / "in"
    )
    with monkeypatch.context() as earlier:
        earlier.setattr(ImageStore, "_set_slices_aside", lambda *_: set())
        list(import_files(site, synthetic_decoders, files))
    label(site, {"ACC1": "b"})
    study_uid = images[0].StudyInstanceUID
    site.drift_observations.add(study_uid, ("M", ""), validates=False, grade=1, signature=[1])
    with closing(sqlite3.connect(site.home / "densa.db")) as database:
        database.executescript("""
            ALTER TABLE observations DROP COLUMN kind;
            DELETE FROM _sqlite_migrations WHERE name LIKE '%_image_kinds';
        """)
    site = Site(site.home)
    assert sorted((each.laterality, each.view) for each in _trained(site)) == [
        ("L", "MLO"),
        ("R", "CC"),
    ]
    assert [each.kind for each in site.drift_observations.sources()] == ["synthetic_2d"]


@pytest.mark.slow
def test_slices_by_c_store_upload_and_import(bundle, tmp_path):
    """The first slices of the four views come first, and so look like a complete study."""
    volumes = [slices(image, 3, Manufacturer="FUJIFILM Corporation") for image in today()]
    files = save([each for layer in zip(*volumes, strict=True) for each in layer], tmp_path / "in")
    study_uid = volumes[0][0].StudyInstanceUID
    settings = {"screening__synthetic_2d": True, "dicom__quiet_seconds": 8}
    with RunningSite(tmp_path / "home", **settings) as running:
        running.serve_model(bundle)
        running.send(files[:4])
        eventually(lambda: len(running.site.catalogue.of_study(study_uid)) == 4)
        assert running.http.get(f"/v1/studies/{study_uid}").json()["status"] == "pending"
        running.send(files[4:])
        parts = [("file", ("slice.dcm", file.read_bytes())) for file in files]
        uploaded = running.http.post("/v1/predictions", files=parts).json()
        for result in (uploaded, running.result(study_uid)):
            assert (result["revision"], result["density"]) == (1, None)
            assert "(S-View)" in result["detail"]
    densa_in_process("init", "--site", "new", "--home", tmp_path / "new")
    imported = densa_json("import", tmp_path / "in", "--home", tmp_path / "new")
    assert imported["set_aside"] == {"tomosynthesis": 12}
