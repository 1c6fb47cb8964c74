"""Lays out the result tables, and writes them in each format."""
