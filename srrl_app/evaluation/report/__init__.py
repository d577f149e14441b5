"""The files of an evaluation report."""
