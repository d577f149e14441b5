"""Brock, Lung-RADS and growth: pure functions of a `Case`."""
