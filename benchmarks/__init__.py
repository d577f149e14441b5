"""Benchmark scripts. `python -m benchmarks` times the product against a baseline."""
