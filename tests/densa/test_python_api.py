"""The public Python API, in a folder whose own modules are named like Densa's packages."""

import json
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import densa
from densa._imports import PACKAGES
from tests.support.images import save, study

PROGRAM = """
import json, sys
import {imported_first} as first
import densa

path = list(sys.path)
(result,) = densa.predict(sys.argv[1], "images")
assert isinstance(result, densa.Result) and isinstance(result.density, densa.Density)
try:
    densa.predict("no-model", "images")
except densa.DensaError as error:
    assert error.remedy
else:
    raise AssertionError("a missing bundle was accepted")
assert densa.Method().least_sites == 1
assert sys.path == path and sys.modules["{imported_first}"] is first
print(json.dumps([result.model_dump(mode="json"), [__import__(n).OWNER for n in sys.argv[2:]]]))
"""


def _write_own_modules(folder, names):
    for name in names:
        (folder / f"{name}.py").write_text("OWNER = 'user'\n")


@pytest.fixture(scope="module")
def expected(bundle, tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    save(study("API", "c"), folder)
    (result,) = densa.predict(bundle, folder)
    return folder, result.model_dump(mode="json")


@pytest.mark.slow
@pytest.mark.parametrize("names", [("inference", "agent"), PACKAGES], ids=["two", "all"])
def test_predict_works_beside_the_users_modules_and_leaves_them_alone(
    bundle, expected, tmp_path, names
):
    images, result = expected
    (tmp_path / "images").symlink_to(images)
    _write_own_modules(tmp_path, names)
    (tmp_path / "program.py").write_text(PROGRAM.format(imported_first=names[0]))
    printed = subprocess.check_output([sys.executable, "program.py", bundle, *names], cwd=tmp_path)
    assert json.loads(printed) == [result, ["user"] * len(names)]


def test_python_m_densa_works_beside_the_users_modules(tmp_path):
    _write_own_modules(tmp_path, PACKAGES)
    printed = subprocess.check_output([sys.executable, "-m", "densa", "--version"], cwd=tmp_path)
    assert printed.startswith(b"densa ")


def test_every_private_package_can_be_redirected():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
    assert {*PACKAGES, "densa"} == set(project["tool"]["importlinter"]["root_packages"])
