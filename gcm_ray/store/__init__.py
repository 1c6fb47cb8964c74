"""Keeps a run's records and files, on a disk or in a bucket."""
