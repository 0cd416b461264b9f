"""Drive the `densa` command as a user would."""

import json
import subprocess
import sys
from pathlib import Path

DENSA = str(Path(sys.executable).with_name("densa"))


def predict(bundle: Path, paths: list[Path]) -> dict[str, str | None]:
    """The category of each study, by accession number. None if it was not assessed."""
    command = [DENSA, "predict", "--json", "--model", str(bundle), *map(str, paths)]
    results = json.loads(subprocess.check_output(command))
    return {result["accession_number"]: result["density"] for result in results}
