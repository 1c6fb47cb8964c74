"""Measurements behind docs/performance.md and docs/results.md. Run each with `python -m`."""
