"""Replaces one summary's files by the next one's, in a folder that may also hold the user's."""

from collections.abc import Iterable

from gcm_ray.store.folder import Folder

LIST_FILE = ".summary-files"


def publish(folder: Folder, files: Iterable[tuple[str, bytes | None]]) -> None:
    """An earlier summary's figure or checkpoint would pass for this one's, so it goes.

    A name without content is a file that could not be made, whose earlier copy stays.
    """
    earlier = set(folder.read(LIST_FILE).decode().split("\n")) if folder.has(LIST_FILE) else set()
    written = set()
    try:
        for name, content in files:
            written.add(name)
            if content is not None:
                folder.write(name, content)
        for name in earlier - written:
            if name.startswith(("best/", "figures/")) and ".." not in name.split("/"):
                folder.delete_file(name)
        earlier.clear()
    finally:
        folder.write(LIST_FILE, "\n".join(sorted(earlier | written)).encode())
