"""Turns images and class names into vectors, with pretrained networks."""
