"""The pages on which an operator does what would otherwise take a shell, one for each task."""
