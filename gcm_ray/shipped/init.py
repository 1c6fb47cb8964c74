"""Writes copies of the specs and cluster files, for a user without a checkout."""

import json
import re
from pathlib import Path

from gcm_ray.errors import UserError
from gcm_ray.store.folder import Folder

_HERE = Path(__file__).parent
# In a checkout, `ray up` finds these in the working folder.
_MOUNTED = {
    "gcm_ray": _HERE.parent,
    "pyproject.toml": _HERE / "pyproject.toml",
    "README.md": _HERE / "README.md",
}


def write_starter(folder: Path) -> dict[Path, bool]:
    """Whether each file was written. One that exists is the user's, and is kept."""
    if folder.is_file():
        raise UserError(f"{folder} is a file. Give a folder.")
    written = {}
    for source in sorted([*_HERE.glob("sweeps/*.*"), *_HERE.glob("cluster/*.*")]):
        name = source.relative_to(_HERE).as_posix()
        written[folder / name] = not (folder / name).exists()
        if written[folder / name]:
            Folder.at(folder).write(
                name, _mounting_this_install(source.read_text("utf-8")).encode()
            )
    return written


def _mounting_this_install(text: str) -> str:
    def mount(match: re.Match[str]) -> str:
        return f"{match[1]} {json.dumps(str(_MOUNTED[match[2]].resolve()), ensure_ascii=False)}"

    names = "|".join(map(re.escape, _MOUNTED))
    return re.sub(rf"^(  ~/gcm-ray/({names}):) \2$", mount, text, flags=re.MULTILINE)
