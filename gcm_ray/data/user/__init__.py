"""Reads a user's own images, features, labels and attributes, and builds data sets of them."""
