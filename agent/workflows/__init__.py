"""What a site does, whichever of PACS, REST and the command line asks for it."""
