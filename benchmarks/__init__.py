"""Benchmarks, each run as ``python -m benchmarks.NAME``. See docs/performance.md."""
