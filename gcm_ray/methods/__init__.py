"""Holds a file for each method: its parameters, losses, final fit and margins."""
