"""Holds the networks, closed-form estimators and losses. Nothing here reads or writes a file."""
