"""What a release has stored opens in every later one. The samples are phantoms."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import imagecodecs
import pytest

from agent.home.centre import Centre
from agent.home.site import Site
from birads.manifest import Manifest
from birads.preprocess import preprocess
from birads.split import Split, split_of

RELEASES = sorted((Path(__file__).parent / "stored").iterdir())

pytestmark = pytest.mark.parametrize("sample", RELEASES, ids=lambda path: path.name)


def _restore(sample, home):
    shutil.copytree(sample, home)
    with closing(sqlite3.connect(home / "densa.db")) as database:
        database.executescript((home / "densa.sql").read_text())
    return home


def test_a_site_opens_whole(sample, tmp_path):
    site = Site(_restore(sample / "site", tmp_path / "home"))
    manifest = Manifest.parse((sample / "manifest.json").read_bytes())
    assert (site.settings.policy.min_cohort, site.membership().site) == (40, "north")
    assert site.tokens.authenticate("sample").name == "viewer"
    assert (len(site.audit.entries()), site.audit.first_break()) == (3, None)
    model = site.models.get(manifest.id)
    assert (model.state, model.validation.agreement.patients) == ("serving", 40)

    (example,) = [each for split in Split for each in site.cohorts.select(split)]
    assert example.density == "c"
    assert site.studies.latest_result(example.study).reason == "no_model"
    assert {each.reason for each in site.images.readings(example.study)} == {None, "male_patient"}
    prepared = preprocess(site.pictures.load(example.picture), manifest.recipe).astype(int)
    assert abs(prepared - imagecodecs.png_decode((sample / "input.png").read_bytes())).mean() < 0.1


def test_patients_keep_their_splits(sample):
    splits = [split_of(b"sample", b'["", "%d"]' % number)[:2] for number in range(16)]
    assert " ".join(splits) == "va tr te tr tr va va tr va tr tr tr tr tr tr tr"


def test_a_coordinator_opens_whole(sample, tmp_path):
    centre = Centre(_restore(sample / "coordinator", tmp_path / "home"))
    assert centre.jobs.start_next()[1].rounds == 7
    centre.sites.revoke("south")
