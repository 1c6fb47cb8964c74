"""Loads the data sets that a spec can name without a path."""
