"""The demo's wall time, and the peak memory of all its processes. Arguments go to `densa demo`."""

import sys
import time

import psutil

from benchmarks.product import DENSA, peak_memory


def main() -> None:
    start = time.monotonic()
    demo = psutil.Popen([DENSA, "demo", *sys.argv[1:]])
    peak = peak_memory(demo, 0.25)
    seconds = time.monotonic() - start
    print(f"{seconds:.0f} s, at most {peak / 1e9:.1f} GB resident (shared pages count each time)")
    sys.exit(demo.wait())


if __name__ == "__main__":
    main()
