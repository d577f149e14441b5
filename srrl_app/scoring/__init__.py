"""Scan, clicks and person in; results out. Every interface calls this."""
