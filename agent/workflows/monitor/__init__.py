"""Notice what fails quietly: drift of a device, a feed that has stopped, a key that expires."""
