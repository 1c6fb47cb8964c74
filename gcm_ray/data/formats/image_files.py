"""Finds the image files in a directory, and accounts for every entry that it skips."""

import warnings
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image

from gcm_ray.data.formats.decoding import HEIF_SUFFIXES, RAW_SUFFIXES, list_formats
from gcm_ray.errors import UserError

# A file with one of these suffixes is an image even if it is corrupt. Any other is identified by
# its content.
SUFFIXES = (
    *(".jfif", ".jpe", ".jpeg", ".jpg", ".mpo", ".jp2", ".png", ".webp", ".avif", ".bmp", ".gif"),
    *(".tif", ".tiff", ".pbm", ".pgm", ".pnm", ".ppm"),
)
_SYSTEM_DIRECTORIES = ("__MACOSX", "@eaDir")


def is_image_file(path: Path) -> bool:
    """Return whether `path` has an image's suffix, or a header that Pillow identifies."""
    if path.suffix.lower() in (*SUFFIXES, *HEIF_SUFFIXES, *RAW_SUFFIXES):
        return True
    if not path.is_file():
        return False
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=list_formats()):
            return True
    except Image.DecompressionBombError:
        return True
    except Exception:  # Pillow's plugins raise many exception types on other data.
        return False


@dataclass
class DirectoryScan:
    """The entries at any depth of a directory, in path order."""

    images: list[Path] = field(default_factory=list)
    other_files: list[Path] = field(default_factory=list)
    hidden_entries: list[Path] = field(default_factory=list)
    directories_without_images: list[Path] = field(default_factory=list)


def scan_directory(directory: Path) -> DirectoryScan:
    scan = DirectoryScan()
    _scan_into(scan, directory, [directory.resolve()])
    return scan


def _scan_into(scan: DirectoryScan, directory: Path, ancestors: list[Path]) -> None:
    try:
        paths = sorted(directory.iterdir())
    except OSError as error:
        raise UserError(f"{directory}: cannot be listed ({error.strerror}).") from None
    for path in paths:
        if path.name.startswith(".") or path.name in _SYSTEM_DIRECTORIES:
            scan.hidden_entries.append(path)
        elif path.is_dir():
            image_count = len(scan.images)
            if path.resolve() not in ancestors:  # A symbolic link may form a cycle.
                _scan_into(scan, path, [*ancestors, path.resolve()])
            if len(scan.images) == image_count:
                scan.directories_without_images.append(path)
        elif is_image_file(path):
            scan.images.append(path)
        else:
            scan.other_files.append(path)


def find_images(directory: Path) -> list[Path]:
    """List the image files at any depth in path order, without hidden ones."""
    return scan_directory(directory).images
