"""Landmarks of the chest, found from HU alone."""
