"""The export, the agreement page and the feed of a large site, while another process writes."""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

from agent.home.site import Site
from agent.results.change_feed import MAX_PAGE_SIZE, read_changes, update_change_log
from benchmarks.product import DENSA, new_site
from benchmarks.status import filled


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", type=int, nargs="?", default=100_000)
    size = parser.parse_args().studies
    with tempfile.TemporaryDirectory() as work:
        site = filled(new_site(Path(work, "home")), size)
        for command in ("agreement", "export"):
            measure_command(site, command, Path(work, command))
        start = time.process_time()
        while update_change_log(site):
            pass
        print(f"entering them in the feed: {time.process_time() - start:.1f} s of CPU time")
        start, cursor, more, count = time.process_time(), None, True, 0
        while more:
            page = read_changes(site, cursor, MAX_PAGE_SIZE, "benchmark")
            cursor, more, count = page.cursor, page.more, count + len(page.changes)
        print(f"reading {count:,} changes: {time.process_time() - start:.1f} s of CPU time")


def measure_command(site: Site, command: str, out: Path) -> None:
    """Take the write lock every 50 ms meanwhile, as a site that receives images does."""
    words = [DENSA, "results", command, "--out", str(out), "--home", str(site.home)]
    start, longest_wait = time.perf_counter(), 0.0
    child = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
        asked = time.perf_counter()
        with site.db.transaction():
            longest_wait = max(longest_wait, time.perf_counter() - asked)
        time.sleep(0.05)
    _, child.returncode, usage = ended
    if child.returncode:
        raise SystemExit(f"densa results {command} failed")
    print(
        f"{command}: {time.perf_counter() - start:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} s "
        f"of CPU time, {usage.ru_maxrss / 1024:.0f} MB, a writer waited up to {longest_wait:.2f} s"
    )


if __name__ == "__main__":
    main()
