"""The keys and value types of the state that a site's processes share.

The names and the JSON of the values are stored, and never change. The drift figures have their
key beside their type, in `agent.health.drift_metrics`.
"""

from datetime import datetime
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, Field

from birads.frozen_model import FrozenModel
from store.site.shared_state import StateKey


def _valid_timestamp(text: str) -> str:
    if datetime.fromisoformat(text).tzinfo is None:
        raise ValueError("a timestamp needs a time zone")
    return text


Timestamp = Annotated[str, AfterValidator(_valid_timestamp)]


class LoadedModel(FrozenModel):
    """``backend`` is None if the daemon cannot load the model."""

    backend: str | None
    alerts: tuple[str, ...] = ()


class LoggedProposal(NamedTuple):
    model: str
    patients_before: int


class CurrentTask(FrozenModel):
    """``name`` is the job's, and ``wants`` is the kind of output that the task asks for."""

    name: str
    round: int
    rounds: int
    wants: str
    since: Timestamp


class LocalBaseline(FrozenModel):
    """The agreement of a job's closed-form fit on this site's patients only."""

    job: str
    patients: int
    studies: int
    kappa: float | None
    confusion: list[list[int]]


class TrainerFault(FrozenModel):
    at: Timestamp
    what: str


class ReportedCounts(FrozenModel):
    """The exact numbers of patients behind the fleet report. They stay at the site.

    ``last_seen`` is the number of labelled patients when the daemon last looked.
    """

    at: Timestamp
    labelled: int
    devices: dict[str, int]
    last_seen: int


class SentReport(FrozenModel):
    """The last fleet report as JSON. ``times`` has its time, after those of the hour before it."""

    report: str
    key_file: str
    times: tuple[Timestamp, ...] = Field(min_length=1)
    is_delivered: bool = False
    is_urgent: bool = False


class StartedOperation(FrozenModel):
    """A command that an operator started in the console. ``page`` is the path that shows it."""

    key: str
    title: str
    page: str
    by: str
    at: Timestamp


class ClockStep(FrozenModel):
    seconds: int
    at: Timestamp


DEVICE_UID = StateKey("device_uid", str)
"""The Device UID in this site's structured reports."""
FAILED_SYNTAXES = StateKey("failed_syntaxes", list[str])
"""The transfer syntaxes that failed their self-test when the daemon started."""
LAST_PACS_PUSH = StateKey("last_pushed", Timestamp)
"""When a PACS last sent an image that no backfill had asked for."""
PAUSED_BACKFILL = StateKey("paused_backfill", int)
"""The ID of the backfill that someone has paused."""

LOADED_MODELS = StateKey("loaded_models", dict[str, LoadedModel])
"""The models that the daemon has loaded or tried to load, by ID."""
MODEL_TO_PRELOAD = StateKey("upcoming_model", str)
"""The model that is being promoted, which the daemon must load first."""
OBSERVED_MODEL = StateKey("observed_model", str)
"""The model that the drift observations were made with."""
ADAPTATION_PROPOSED = StateKey("adaptation_proposed", LoggedProposal)
"""The last adaptation that was proposed in the log."""

CONNECTION_STATE = StateKey("connection", str)
"""The state of the trainer's connection to the coordinator."""
DISCONNECTED_SINCE = StateKey("cut_off_since", Timestamp)
CURRENT_TASK = StateKey("task", CurrentTask)
LOCAL_BASELINE = StateKey("alone", LocalBaseline)
TRAINER_FAULT = StateKey("trainer_fault", TrainerFault)
TRAINING_FALLBACK = StateKey("training_fallback", str)
"""Why the last job trained on the CPU, although a GPU was expected."""
WITHDRAWN_FROM_JOBS = StateKey("withdrawn_from_jobs", str)
"""A token that changes when a patient is withdrawn from a job, so that the trainer restarts."""

REPORTED_COUNTS = StateKey("reported_counts", ReportedCounts)
SENT_REPORT = StateKey("sent_report", SentReport)

CLOCK_SKEW = StateKey("clock_skew", int)
"""How many seconds this host's clock is ahead of the coordinator's."""
CLOCK_STEP = StateKey("clock_step", ClockStep)

RUNNING_OPERATIONS = StateKey("running_operations", list[StartedOperation])
"""After a restart, these are the operations that it interrupted."""

LAST_CLEAN_CHECK = StateKey("database_checked_at", str)
"""When the daemon last found the database undamaged."""

# Each holds a token while the work is due. An erasure must finish even if its token is damaged.
SCRUB_DUE = StateKey("scrub_due", str, if_invalid="due")
WAL_TRUNCATION_DUE = StateKey("log_due", str, if_invalid="due")
