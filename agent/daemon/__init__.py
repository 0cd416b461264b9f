"""The long-running processes of a site and of the coordinator."""
