"""Hung programs and their healthy look-alikes, run on a real engine: `python -m benchmarks.hangs`."""
