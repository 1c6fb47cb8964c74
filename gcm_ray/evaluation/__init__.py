"""Computes metrics, all in percent, from margins and labels."""
