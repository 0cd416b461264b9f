"""The aggregating process's peak memory, with 3 and with 33 sites in Flower's simulation."""

import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from benchmarks.product import DENSA

_STUDY = """
data = "index.csv"
jobs = ["challenge-6"]
ray = {{cpus = 1}}
dirichlet = {{sites = {sites}, alpha = 100.0}}
set = {{weights = "random", rounds = 2, recipe = {{height = 32, width = 32}}}}
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as work:
        folder, random, rows = Path(work), np.random.default_rng(0), ["file,label"]
        for number in range(33 * 8):
            picture = random.integers(0, 255, (32, 32), np.uint8)
            Image.fromarray(picture).save(folder / f"{number}.png")
            rows.append(f"{number}.png,{'abcd'[number % 4]}")
        (folder / "index.csv").write_text("\n".join(rows))
        few, many = (peak(folder, sites) for sites in (3, 33))
    print(f"FedAvg of a whole ResNet-18: {few >> 20} MB with 3 sites, {many >> 20} MB with 33.")
    print(f"Ratio: {many / few:.2f}")


def peak(folder: Path, sites: int) -> int:
    """Of the process that runs the rounds. The sites work in Ray's."""
    (study := folder / f"{sites}.toml").write_text(_STUDY.format(sites=sites))
    command = [DENSA, "study", "run", str(study), "--engine", "ray"]
    process, highest = psutil.Popen(command, stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            highest = max(highest, process.memory_info().rss)
        time.sleep(0.02)
    if process.returncode:
        raise SystemExit("The study failed.")
    return highest


if __name__ == "__main__":
    main()
