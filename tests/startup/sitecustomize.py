"""Runs first in every Python process of `make test`, of which Ray starts hundreds.

Each spent a third of its start collecting garbage among torch's modules, and again at its exit.
"""

import atexit
import gc

gc.set_threshold(50_000)
atexit.register(gc.freeze)
