"""DICOMweb (PS3.18): receive by STOW-RS, and call an archive by QIDO-RS, WADO-RS and STOW-RS."""
