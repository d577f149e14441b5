"""A synthetic chest CT for the demo and the tests. It contains no patient data."""

from srrl_app.scan.phantom.series import EARLIER_NODULES, PHANTOM_NODULES, write_phantom

__all__ = ["EARLIER_NODULES", "PHANTOM_NODULES", "write_phantom"]
