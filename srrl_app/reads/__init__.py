"""Saved reads: what a reader gave for one series, with the exam that was shown."""
