"""The measurement behind the wider probabilities, on a study whose answer is known."""

import sys

from pydantic import TypeAdapter

from benchmarks import few_views
from birads.calibration import category_probabilities
from birads.density import Density
from birads.manifest import Calibration
from birads.result import ImageResult, Result

EVEN = Calibration(cut_points=(0.5, 1.5, 2.5), temperature=0.2)


def _image(laterality, view, score):
    shares = dict(zip(Density, category_probabilities(score, EVEN), strict=True))
    return ImageResult(laterality=laterality, view=view, used=True, probabilities=shares)


def test_it_leaves_views_out_in_every_way(tmp_path, monkeypatch, capsys):
    images = [
        _image(side, view, score) for side, score in (("L", 2), ("R", 1)) for view in ("CC", "MLO")
    ]
    studies = {"FOUR": images, "THREE": images[:3], "UNLABELLED": images}
    results = [
        Result(study_instance_uid="1.2", status="assessed", accession_number=name, images=each)
        for name, each in studies.items()
    ]
    (tmp_path / "results.json").write_bytes(TypeAdapter(list[Result]).dump_json(results))
    (tmp_path / "labels.csv").write_text("accession_number,density\nFOUR,c\nTHREE,c\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["few_views", "results.json", "labels.csv"])
    few_views.main()
    count, _, *rows = capsys.readouterr().out.splitlines()
    assert count == "1 studies"
    # The score drops by 1 without the left breast: in 2 of 4 single views, and in 1 of 6 pairs.
    assert [row.split()[:3] for row in rows] == [
        ["1", "0.707", "50.0%"],
        ["2", "0.408", "16.7%"],
        ["3", "0.000", "0.0%"],
        ["4", "0.000", "0.0%"],
    ]
