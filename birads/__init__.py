"""The domain, without I/O: categories, study rules, preprocessing, metrics and the manifest."""
