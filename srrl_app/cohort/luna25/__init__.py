"""Conversion of the LUNA25 data set to a cohort."""
