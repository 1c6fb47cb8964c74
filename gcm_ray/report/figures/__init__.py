"""Draws the figures for papers, with matplotlib."""
