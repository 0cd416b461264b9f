"""The manual names everything that a user can type or be told, with today's defaults."""

import re
from pathlib import Path

import pytest
import typer

from agent.cli.main import app
from agent.home.settings import SiteSettings
from birads.joining import Conflict
from birads.reasons import Reason
from birads.result import ImageResult, Result
from coordinator.study.plan import Study
from dicom_bridge.conformance import with_tables
from federation.architectures import BLUEPRINTS
from federation.job import Job, presets
from federation.methods import built_in, resolve
from federation.protocol import Output, Refusal
from ris_bridge.report.verdict import Abstention

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md")]


def _page(name):
    return (ROOT / "docs" / name).read_text()


def _commands(command, name="densa"):
    for part, child in getattr(command, "commands", {}).items():
        yield f"{name} {part}"
        yield from _commands(child, f"{name} {part}")


def _defaults(values, prefix=""):
    for key, value in values.items():
        if isinstance(value, dict) and value:
            yield from _defaults(value, f"{key}.")
        elif key not in ("format", "site"):
            yield f"{prefix}{key}", value


def test_every_command_is_documented():
    manual = "".join(page.read_text() for page in PAGES)
    commands = list(_commands(typer.main.get_command(app)))
    assert "densa model promote" in commands
    assert [command for command in commands if command not in manual] == []


@pytest.mark.parametrize(
    ("page", "values"), [("settings.md", SiteSettings(site="x")), ("federation.md", Job())]
)
def test_every_key_is_documented_with_its_default(page, values):
    for key, value in _defaults(values.model_dump(mode="json")):
        shown = f"`{str(value).lower() if isinstance(value, bool) else value}` "
        assert f"| `{key}` | {'' if value in (None, '', {}) else shown}|" in _page(page)


def test_every_code_and_field_is_documented():
    assert all(f"| `{reason}` | {reason.sentence} |" in _page("results.md") for reason in Reason)
    explained = (f"| `{code}` | {code.sentence} |" for code in (*Abstention, *Conflict))
    assert all(line in _page("labels.md") for line in explained)
    fields = [*Result.model_fields, *ImageResult.model_fields]
    assert all(f"`{field}`" in _page("results.md") for field in fields)
    assert all(f"`{code}`" in _page("privacy.md") for code in [*Output, *Refusal])


def test_every_preset_architecture_and_method_is_documented():
    page = _page("methods.md")
    options = [
        key
        for each in resolve(
            {name: {} for name in built_in() if name not in ("median", "scaffold")}, ()
        ).values()
        for key in type(each).model_fields
    ]
    assert [
        each for each in (*presets(), *BLUEPRINTS, *built_in(), *options) if f"`{each}`" not in page
    ] == []
    assert [key for key in Study.model_fields if f"`{key}" not in _page("studies.md")] == ["format"]


def test_the_conformance_statement_is_current():
    page = _page("conformance.md")
    assert with_tables(page) == page, "run `make docs`"
    assert with_tables(page.replace("| 1.2.840.10008.1.2.5 |", "| edited |")) == page


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([\w./-]+)(?:#([\w-]+))?\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.M)
        assert not anchor or anchor in [
            each.lower().replace(" ", "-").replace("'", "") for each in headings
        ]
