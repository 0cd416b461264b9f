"""Check the names in the console's templates, even in branches that no other test renders."""

import ast
import inspect
from pathlib import Path
from typing import get_args, get_type_hints

import pytest
from jinja2 import UndefinedError, meta, nodes
from jinja2.runtime import LoopContext
from pydantic import BaseModel

from agent.backfill.progress import BackfillProgress
from agent.health.checklist import ChecklistStep
from agent.health.doctor.finding import DoctorFinding
from agent.health.operator_tasks import OperatorTask
from agent.health.status import CoordinatorStatus, FederationStatus, SiteStatus
from agent.home.settings.labels import LabelSettings
from agent.home.settings.pacs import BackfillSettings
from agent.home.settings.schema import SiteSettings
from agent.home.state_keys import LoadedModel
from agent.labels.import_report import ImportReport
from agent.labels.uploads import LabelUpload
from agent.models.model_history import ModelEvent
from agent.participation.job_approval import JobApproval
from agent.participation.job_history import MessagePage
from agent.participation.policy_report import PolicyReport
from agent.results.study_view import StudyDetail, TrendPoint
from agent.results.worklist import WorklistPage, WorklistRow
from agent.web.console import rendering
from agent.web.console.alert_links import Link
from agent.web.console.authentication import BrowserSession, ConsoleContext
from agent.web.console.background_operations import Operation
from agent.web.console.curves import LearningCurves
from agent.web.console.model_pages import ModelView
from agent.web.console.rendering import TEMPLATES
from agent.web.console.tasks.form_fields import ModelChoice
from agent.web.console.tasks.made_model import MadeModel
from agent.web.console.tasks.operating_point import ThresholdTable
from birads.cautions import Caution
from birads.density import Density
from birads.errors import DensaError
from birads.header import ImageKind
from birads.result import BreastResult
from coordinator.candidates import Candidate
from coordinator.comparison import LeaderboardEntry
from coordinator.fleet_view import FleetSite, SiteState
from coordinator.job_history import JobFolder, JobHistory
from coordinator.job_queue import JobProgress, JobRecord
from coordinator.releases import Release
from coordinator.report.document import Heading, ReportTable
from enrollment.refused_connections import PortRejection

TYPES = {
    "adaptation": [Operation, MadeModel, ModelChoice, OperatorTask],
    "agreement": [Operation],
    "backfill": [BackfillProgress, BackfillSettings],
    "base": [ConsoleContext],
    "checks": [Operation],
    "choice": [],
    "coordinator": [
        CoordinatorStatus,
        FleetSite,
        SiteState,
        Release,
        Candidate,
        JobRecord,
        JobProgress,
        JobHistory,
        JobFolder,
        LearningCurves,
        LeaderboardEntry,
        Path,
    ],
    "density_charts": [BreastResult, TrendPoint, Density],
    "error": [DensaError],
    "federation": [FederationStatus, JobApproval, PolicyReport],
    "gain": [Operation],
    "health_parts": [SiteStatus, Link, ModelEvent],
    "job": [JobApproval],
    "job_parts": [JobApproval, MessagePage],
    "label_import": [Operation, LabelUpload, ImportReport, LabelSettings, OperatorTask],
    "model_card": [JobRecord, Heading, ReportTable],
    "models": [ModelView, LoadedModel],
    "operating_point": [Operation, MadeModel, ModelChoice, ThresholdTable],
    "overview": [SiteStatus, Operation, ChecklistStep],
    "pacs_connection": [DoctorFinding, PortRejection, SiteSettings],
    "parts": [Operation, DensaError, WorklistRow],
    "sign_in": [],
    "study": [StudyDetail, Caution, ImageKind],
    "task_parts": [MadeModel, ModelChoice],
    "tasks": [OperatorTask],
    "worklist": [WorklistPage],
}
"""The types of the values that each template is given."""

PARTS = [name for name in TYPES if name.endswith(("parts", "charts"))]
PAGES = sorted(TYPES.keys() - {"base", *PARTS})


def _parse(name):
    return TEMPLATES.parse(TEMPLATES.loader.get_source(TEMPLATES, f"{name}.html")[0])


def _render_calls():
    """Yield the template and the keywords of each call of `render_page`."""
    for path in Path(rendering.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Call) and ast.unparse(node.func) == "render_page":
                yield node.args[1].value, {keyword.arg for keyword in node.keywords}


def _attributes_of(kind, seen):
    """The attributes of a type, and of the types of its fields."""
    if get_args(kind):
        return set().union(*(_attributes_of(each, seen) for each in get_args(kind)))
    if not isinstance(kind, type) or kind in seen:
        return set()
    seen.add(kind)
    if issubclass(kind, BaseModel):
        fields = {name: field.annotation for name, field in kind.model_fields.items()}
    else:
        fields = get_type_hints(kind)
    set_in_init = kind.__init__.__code__.co_names if inspect.isfunction(kind.__init__) else ()
    nested = (_attributes_of(each, seen) for each in fields.values())
    return {*dir(kind), *vars(kind), *fields, *set_in_init}.union(*nested)


def _attributes_used(template):
    used = {node.attr for node in template.find_all(nodes.Getattr)}
    for node in template.find_all(nodes.Filter):
        if node.name in ("selectattr", "rejectattr"):
            used.add(node.args[0].value)
        used |= {keyword.value.value for keyword in node.kwargs if keyword.key == "attribute"}
    return used


def test_every_template_is_rendered_and_every_rendered_one_exists():
    assert TEMPLATES.list_templates() == sorted(f"{name}.html" for name in TYPES)
    assert sorted(name for name, _ in _render_calls()) == PAGES


@pytest.mark.parametrize("name", PAGES)
def test_a_page_is_given_every_variable_that_it_uses(name):
    template = _parse(name)
    given = dict(_render_calls())[name] | {"console", "session", "path", "version", "parts"}
    # Jinja counts a name as undeclared if a macro or a branch defines it.
    given |= {node.name for node in template.find_all(nodes.Macro)}
    given |= {node.target for node in template.find_all(nodes.Import)}
    for assignment in template.find_all(nodes.Assign):
        given |= {node.name for node in assignment.find_all(nodes.Name) if node.ctx == "store"}
    given |= {each for node in template.find_all(nodes.FromImport) for each in node.names}
    assert meta.find_undeclared_variables(template) - given == set()


@pytest.mark.parametrize("name", TYPES)
def test_a_template_uses_only_attributes_that_its_values_have(name):
    known = {macro.name for each in PARTS for macro in _parse(each).find_all(nodes.Macro)}
    known |= {block.name for block in _parse(name).find_all(nodes.Block)}
    for kind in (*TYPES[name], BrowserSession, LoopContext, dict, str):
        known |= _attributes_of(kind, set())
    assert _attributes_used(_parse(name)) - known == set()


@pytest.mark.parametrize("source", ["{{ missing }}", "{% if notice.missing %}{% endif %}"])
def test_an_undefined_name_is_an_error(source):
    with pytest.raises(UndefinedError):
        TEMPLATES.from_string(source).render()
