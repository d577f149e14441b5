"""The report of a saved read as a PDF."""
