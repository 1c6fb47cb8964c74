"""Reads files into data sets, and divides those into folds."""
