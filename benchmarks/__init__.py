"""Measurements of the installed product. Run one with `python -m benchmarks.NAME`."""
