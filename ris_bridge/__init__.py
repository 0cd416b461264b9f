"""The labels side: densities from what the radiology information system exports."""
