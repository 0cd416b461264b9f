"""The web console of a site and of the coordinator: server-rendered, with nothing from outside."""
