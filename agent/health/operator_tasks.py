"""What an operator can do in the console in place of a command."""

from typing import NamedTuple


class OperatorTask(NamedTuple):
    path: str
    title: str
    summary: str


TASKS_PATH = "/console/tasks"

PACS_CONNECTION = OperatorTask(
    f"{TASKS_PATH}/pacs",
    "Test the PACS connection",
    "Call the PACS, and see whether its images arrive or are refused.",
)
LABEL_IMPORT = OperatorTask(
    f"{TASKS_PATH}/labels",
    "Import labels",
    "Upload the radiologists' densities from the RIS, check the file, and import it.",
)
BACKFILL = OperatorTask(
    f"{TASKS_PATH}/backfill",
    "Fetch past studies",
    "Start, follow, pause or cancel a backfill from the PACS.",
)
ADAPTATION = OperatorTask(
    f"{TASKS_PATH}/adaptation",
    "Adapt a model",
    "Fit a model to this site's devices and radiologists.",
)
OPERATING_POINT = OperatorTask(
    f"{TASKS_PATH}/operating-point",
    "Choose the operating point",
    "Decide how readily a model calls a breast dense.",
)
GAIN = OperatorTask(
    f"{TASKS_PATH}/gain",
    "Read the gain report",
    "Compare a model with one that this site could have trained alone.",
)
AGREEMENT = OperatorTask(
    f"{TASKS_PATH}/agreement",
    "Read the agreement report",
    "Compare Densa's results in a period with the radiologists' densities.",
)

TASKS = (PACS_CONNECTION, LABEL_IMPORT, BACKFILL, ADAPTATION, OPERATING_POINT, GAIN, AGREEMENT)
