"""What remains before a new site goes live."""

from dataclasses import dataclass

from agent.backup.create import day_of_last_backup
from agent.health import operator_tasks as tasks
from agent.health.operator_tasks import OperatorTask
from agent.health.status import SiteStatus
from agent.health.stores import HealthStores
from agent.home.layout import AGREEMENT_REPORT, GAIN_REPORT
from agent.home.state_keys import LAST_PACS_PUSH
from agent.participation.job_approval import policy_acceptance_problem
from birads.plurals import count_of

_HOW_A_MODEL_ARRIVES = (
    "The federation's current model arrives once the site has joined and its policy is accepted. "
    "If there is none yet, one comes at the end of a job."
)


@dataclass(frozen=True)
class ChecklistStep:
    """``how`` says what to do, or once the step is done, what its outcome was.

    ``tasks`` are the console's pages for it.
    """

    title: str
    is_done: bool
    how: str
    is_optional: bool = False
    tasks: tuple[OperatorTask, ...] = ()


def go_live_checklist(site: HealthStores, status: SiteStatus) -> list[ChecklistStep]:
    def step(
        title: str,
        done: object,
        if_done: str,
        if_open: str,
        *pages: OperatorTask,
        optional: bool = False,
    ) -> ChecklistStep:
        return ChecklistStep(title, bool(done), if_done if done else if_open, optional, pages)

    joined, results = status.federation, status.results
    has_model = bool(site.models.entries())
    backed_up = day_of_last_backup(site.audit)
    return [
        step(
            "Receive images from PACS",
            site.shared_state.get(LAST_PACS_PUSH),
            f"Densa has received {count_of(status.images.received, 'image')}.",
            _how_to_send_images(site, status),
            tasks.PACS_CONNECTION,
        ),
        step(
            "Bring in labels",
            not status.patients_needed,
            f"{sum(status.patients.values()):,} labelled patients are enough to validate a model.",
            status.patients_needed_in_words or "",
            tasks.LABEL_IMPORT,
            tasks.BACKFILL,
        ),
        step(
            "Accept the policy",
            not policy_acceptance_problem(site),
            "It is accepted.",
            "The privacy officer reads it under Federation, or with `densa policy report`.",
            optional=has_model and not joined,
        ),
        step(
            "Join a federation",
            joined,
            f"Enrolled as {joined and joined.site}.",
            "Run `densa enroll INVITATION`, with the invitation from the coordinator's operator.",
            optional=has_model,
        ),
        step(
            "Validate and promote a model",
            status.model,
            f"The serving model is {status.model}.",
            "Promote one under Models." if has_model else _HOW_A_MODEL_ARRIVES,
            tasks.ADAPTATION,
            tasks.OPERATING_POINT,
        ),
        step(
            "Review the model's results",
            all((site.home / each).exists() for each in (GAIN_REPORT, AGREEMENT_REPORT)),
            "Both reports have been written.",
            "Two reports show how well it does here.",
            tasks.GAIN,
            tasks.AGREEMENT,
            optional=True,
        ),
        step(
            "Send results to PACS or the RIS",
            results.pacs or results.ris,
            f"They go to {' and '.join(filter(None, (results.pacs, results.ris)))}.",
            "Set `results.pacs` or `results.ris`. Without them, readers use this console or REST.",
            optional=True,
        ),
        step(
            "Make a backup",
            backed_up,
            f"The last one is from {backed_up}.",
            "Set `backup.destination` and `backup.passphrase_file`, and "
            "run `densa backup --routine`.",
        ),
    ]


def _how_to_send_images(site: HealthStores, status: SiteStatus) -> str:
    if status.dicom and (site.settings.dicom.pacs or not site.settings.archive_urls):
        return f"List the PACS in `dicom.pacs`, and route mammograms to `{status.dicom}`."
    return (
        f"Route mammograms to `{status.dicomweb}` by STOW-RS, with a token from "
        "`densa token create pacs --scope store`."
    )
