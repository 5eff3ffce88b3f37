"""Find image files by their names. The command line uses this before it imports any library."""

import itertools
import os
from collections.abc import Iterable, Iterator

from steepest.core.errors import SteepestError
from steepest.core.files import PathLike, expand_pattern

ImageSources = PathLike | Iterable[PathLike]  # Image files, or folders of them.

# The formats on the last line cannot be read. They are listed so that the report names such files.
_IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".ppm", ".pgm", ".pbm"),
    *(".heic", ".heif", ".svg", ".dng", ".cr2", ".nef", ".psd"),
)
_TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".jsonl", ".xlsx", ".gz")
_SYSTEM_FILES = ("__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini")


def is_image_name(path: PathLike) -> bool:
    return os.fspath(path).lower().endswith(_IMAGE_SUFFIXES)


def _is_hidden(name: str) -> bool:
    """Whether this is a dot file, or one that an operating system left."""
    return name.startswith(".") or name in _SYSTEM_FILES


def walk_files(folder: PathLike, errors: list[OSError] | None = None) -> Iterator[str]:
    """Files at any depth, in order of name. Links are followed, to each folder once.

    A folder that cannot be listed is skipped, and its error added to ``errors``.
    """
    visited = {os.path.realpath(folder)}
    on_error = None if errors is None else errors.append
    for parent, folders, files in os.walk(folder, onerror=on_error, followlinks=True):
        yield from (os.path.join(parent, name) for name in sorted(files) if not _is_hidden(name))
        names = {os.path.realpath(os.path.join(parent, name)): name for name in sorted(folders)}
        folders[:] = [
            name for target, name in names.items() if not (target in visited or _is_hidden(name))
        ]
        visited.update(names)


def is_image_folder(path: PathLike) -> bool:
    """Whether this is a folder whose first files are more often images than tables."""
    if not os.path.isdir(path):
        return False
    names = [name.lower() for name in itertools.islice(walk_files(path), 2000)]
    n_tables = sum(name.endswith(_TABLE_SUFFIXES) for name in names)
    return sum(map(is_image_name, names)) > n_tables


def find_images(sources: ImageSources) -> list[str]:
    """The files in ``sources``, with each folder or pattern replaced by its images."""
    paths: list[str] = []
    for source in [sources] if isinstance(sources, str | os.PathLike) else sources:
        if not isinstance(source, str | os.PathLike):
            raise SteepestError("Give paths of images. For arrays of pixels, use model.network.")
        for path in expand_pattern(source):
            if not os.path.exists(path):
                raise SteepestError(f"There is no file or folder at {path}. Check the path.")
            is_folder = os.path.isdir(path)
            paths += filter(is_image_name, walk_files(path)) if is_folder else [os.fspath(path)]
    if not paths:
        raise SteepestError("Found no image file. Give images, or a folder that holds some.")
    return paths
