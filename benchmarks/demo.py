"""The demo's wall time, and the peak memory of all its processes. Arguments go to `densa demo`."""

import sys
import time
from contextlib import suppress

import psutil

from benchmarks.product import DENSA


def main() -> None:
    start, peak = time.monotonic(), 0
    demo = psutil.Popen([DENSA, "demo", *sys.argv[1:]])
    while demo.poll() is None:
        resident = 0
        with suppress(psutil.NoSuchProcess):
            for process in [demo, *demo.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    resident += process.memory_info().rss
        peak = max(peak, resident)
        time.sleep(0.25)
    seconds = time.monotonic() - start
    print(f"{seconds:.0f} s, at most {peak / 1e9:.1f} GB resident (shared pages count each time)")
    sys.exit(demo.wait())


if __name__ == "__main__":
    main()
