"""Parsing, validation and decoding of DICOM series."""
