"""Locate a nodule's position on a prior scan of the same chest."""
