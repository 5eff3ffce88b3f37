"""Tell image files and folders by their names."""

import itertools
import os
from collections.abc import Iterator

PathLike = str | os.PathLike[str]

# The last line cannot be read, but such files are named in the report, not passed over.
_IMAGES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".ppm", ".pgm", ".pbm"),
    *(".heic", ".heif", ".svg", ".dng", ".cr2", ".nef", ".psd"),
)
_TABLES = (".csv", ".tsv", ".parquet", ".jsonl", ".xlsx", ".gz")
_CLUTTER = ("__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini")


def is_image_name(path: PathLike) -> bool:
    return os.fspath(path).lower().endswith(_IMAGES)


def is_clutter(name: str) -> bool:
    """What operating systems leave in folders."""
    return name.startswith(".") or name in _CLUTTER


def files_within(folder: PathLike, unlisted: list[OSError] | None = None) -> Iterator[str]:
    """Files at any depth, in order of name. Links are followed, to each folder once."""
    seen = {os.path.realpath(folder)}
    on_error = None if unlisted is None else unlisted.append
    for parent, folders, files in os.walk(folder, onerror=on_error, followlinks=True):
        yield from (os.path.join(parent, name) for name in sorted(files) if not is_clutter(name))
        real = {os.path.realpath(os.path.join(parent, name)): name for name in sorted(folders)}
        folders[:] = [name for path, name in real.items() if not (path in seen or is_clutter(name))]
        seen.update(real)


def holds_images(path: PathLike) -> bool:
    """Whether this is a folder whose first files are more often images than tables."""
    if not os.path.isdir(path):
        return False
    names = [name.lower() for name in itertools.islice(files_within(path), 2000)]
    return sum(map(is_image_name, names)) > sum(name.endswith(_TABLES) for name in names)
