"""Resumable scoring of a table, on the local machine or a Dask cluster."""
