"""Reads class labels, and any train and test parts, from the names of subdirectories."""

import re
from collections.abc import Sequence
from pathlib import Path

from gcm_ray.data.formats.files import escape_surrogates
from gcm_ray.data.formats.image_files import DirectoryScan, scan_directory
from gcm_ray.data.names import as_name, some
from gcm_ray.data.user.items import Items, part_of
from gcm_ray.errors import UserError

# Without a leading underscore, "unsorted" and the like may be real classes.
_UNLABELLED_DIRECTORY = re.compile(
    r"[\W_]*(un(labell?ed|annotated)|(no|to)[\W_]?label)([\W_]?(set|data|images))?[\W_]*"
    r"|_+un(sorted|classified|categori[sz]ed)_*",
    re.IGNORECASE,
)


def read_folder(
    directory: Path, *, is_labelled_elsewhere: bool, keep_unlabelled: bool = False
) -> Items:
    """Read CLASS/…, PART/CLASS/… or CLASS/PART/…, where PART is train, test or a synonym.

    A directory such as `_unlabeled` is not a class. Its images are skipped, unless
    `is_labelled_elsewhere`, or `keep_unlabelled`, which gives them the label "". The result's
    `notes` count everything that was skipped.
    """
    scan = scan_directory(directory)
    notes = _describe_skipped_entries(directory, scan)
    if not scan.images:
        raise UserError(" ".join([f"{directory}: holds no images.", *notes]))
    names = _get_relative_names(directory, scan.images)
    parents = [name.split("/")[:-1] for name in names]
    unlabelled = [_find_unlabelled_directory(parent) for parent in parents]
    labelled_rows = [row for row, name in enumerate(unlabelled) if not name]
    if not labelled_rows:
        return Items(directory, files=scan.images, names=names, notes=notes)

    labels, parts = _parse_layout(directory, [parents[row] for row in labelled_rows])
    if is_labelled_elsewhere or not all(labels):
        labels = []
    labels = _normalize_labels(directory, labels)
    skipped_count = len(names) - len(labelled_rows)
    files = scan.images
    if skipped_count and (keep_unlabelled or is_labelled_elsewhere):
        labels = _expand_rows(labels, labelled_rows, len(files), default="")
        parts = _expand_rows(parts, labelled_rows, len(files), default="train")
    elif skipped_count:
        directories = some([name for name in dict.fromkeys(unlabelled) if name])
        notes.append(f"Skipped {skipped_count:,} images without a class, in {directories}.")
        files = [files[row] for row in labelled_rows]
        names = [names[row] for row in labelled_rows]
    return Items(directory, files=files, labels=labels, names=names, parts=parts, notes=notes)


def _get_relative_names(directory: Path, paths: Sequence[Path]) -> list[str]:
    return [escape_surrogates(path.relative_to(directory).as_posix()) for path in paths]


def _describe_skipped_entries(directory: Path, scan: DirectoryScan) -> list[str]:
    skipped_paths = {
        "files that are not images": scan.other_files,
        "hidden or system files and directories": scan.hidden_entries,
        "directories without images": scan.directories_without_images,
    }
    return [
        f"Skipped {kind}, {len(paths):,}: {some(_get_relative_names(directory, paths))}."
        for kind, paths in skipped_paths.items()
        if paths
    ]


def _find_unlabelled_directory(parent: list[str]) -> str:
    """Return the path of an unlabelled directory at the depth of a class, or ""."""
    class_path = parent[:2] if parent and part_of(parent[0]) else parent[:1]
    if class_path and _UNLABELLED_DIRECTORY.fullmatch(class_path[-1]):
        return "/".join(class_path)
    return ""


def _expand_rows(values: list[str], rows: list[int], row_count: int, default: str) -> list[str]:
    """Put `values` at `rows`, and `default` elsewhere. An empty list stays empty."""
    if not values:
        return []
    values_by_row = dict(zip(rows, values, strict=True))
    return [values_by_row.get(row, default) for row in range(row_count)]


def _parse_layout(directory: Path, parents: list[list[str]]) -> tuple[list[str], list[str]]:
    """Return (labels, parts) for images whose directories have the components `parents`."""
    if not all(parents):
        return [], []
    top_names = [parent[0] for parent in parents]
    part_names = [name for name in dict.fromkeys(top_names) if part_of(name)]
    class_names = [name for name in dict.fromkeys(top_names) if not part_of(name)]
    # A single "train" among other names is a class of vehicles.
    if class_names and len({part_of(name) for name in part_names}) <= 1:
        if all(parent[1:] and part_of(parent[1]) for parent in parents):
            return top_names, [parent[1] for parent in parents]
        return top_names, []
    if class_names:
        raise UserError(
            f"{directory}: {part_names[0]!r} and {part_names[1]!r} look like parts of a split, and "
            f"{class_names[0]!r} like a class. Move {class_names[0]!r} into a part, or rename "
            "those two."
        )
    return [_get_label_in_part(parent) for parent in parents], top_names


def _get_label_in_part(parent: list[str]) -> str:
    """Unknown images need no class directories."""
    if len(parent) > 1:
        return parent[1]
    return parent[0] if parent[0].lower() in ("ood", "unseen") else ""


def _normalize_labels(directory: Path, labels: list[str]) -> list[str]:
    """Strip surrounding spaces, which tables do not preserve."""
    spellings: dict[str, str] = {}
    for name in dict.fromkeys(labels):
        if not name.strip() or spellings.setdefault(name.strip(), name) != name:
            raise UserError(f"{directory}: only spaces set the folder {name!r} apart. Rename it.")
    return [as_name(label) for label in labels]
