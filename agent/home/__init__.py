"""A home: the folder with the settings, keys and database of a site or a coordinator."""
