"""Receive DICOM instances by C-STORE, and send them."""
