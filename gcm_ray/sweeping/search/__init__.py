"""Decides what to run next and records what ended, without Ray."""
