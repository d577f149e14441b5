"""Evaluation of bundles on a cohort: statistics and the report."""
