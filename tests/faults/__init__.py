"""Real daemons under real faults. Run them with `make test-faults`."""
