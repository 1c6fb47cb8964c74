"""Runs a plan's jobs and records them. `search` picks them, and `on_ray` runs them."""
