"""Turns a YAML file and its overrides into a checked plan."""
