"""The DICOMweb service that viewers read."""
