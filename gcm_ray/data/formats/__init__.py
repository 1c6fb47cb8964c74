"""Reads each file format, with errors that name the file and the cause."""
