"""Lets a live sweep tell `status` what its records cannot: how far its running jobs are."""

import contextlib
import json
from typing import NamedTuple

from gcm_ray.store.folder import Folder

FILE = "activity.json"


class Activity(NamedTuple):
    """Holds the fold and epoch of each study's running jobs, and the whole sweep's time left."""

    running: dict[str, str]
    time_left: str


def write_activity(run: Folder, activity: Activity | None) -> None:
    """None removes it. A failure stops no sweep, since nothing depends on it."""
    with contextlib.suppress(OSError):
        if activity is None:
            run.delete_file(FILE)
        else:
            run.write(FILE, json.dumps(activity._asdict()).encode())


def read_activity(run: Folder) -> Activity | None:
    try:
        return Activity(**json.loads(run.read(FILE)))
    except (OSError, ValueError, TypeError):
        return None
