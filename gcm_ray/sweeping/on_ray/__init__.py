"""Runs jobs on Ray. No other package imports it."""
