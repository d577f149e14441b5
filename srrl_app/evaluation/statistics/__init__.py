"""Estimators and hypothesis tests, as functions of arrays with one element for each case.

`cancer` is the outcome, `person` is the index of the case's person, and NaN is a missing score.
"""
