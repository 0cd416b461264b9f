"""The names under which a site stores its jobs and facts. Stored names never change."""

ASSESS = "assess"
VALIDATE = "validate"

CONNECTION = "connection"
ALONE = "alone"
