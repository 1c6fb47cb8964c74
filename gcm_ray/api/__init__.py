"""Offers the commands as Python functions. Each imports what it needs when it is called."""
