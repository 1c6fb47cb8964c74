"""Implements the `gcm-ray` command with Typer."""
