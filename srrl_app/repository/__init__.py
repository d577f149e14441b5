"""Collections of series that are addressed by id: a directory or a DICOMweb archive."""
