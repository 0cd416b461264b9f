"""A result as DICOM objects: a structured report, and a summary to look at."""
