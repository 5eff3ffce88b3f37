"""Scan a labelled folder for its images, their size, duplicates and unreadable files."""

import hashlib
import os
import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from steepest.core.errors import SteepestError
from steepest.core.files import PathLike
from steepest.core.progress import OnProgress
from steepest.core.threads import map_threads, row_blocks
from steepest.models.image_paths import is_image_name, walk_files
from steepest.neural.vision.image_files import UnreadableImageError, open_image
from steepest.report import count, listed
from steepest.tables import Note

_SPLIT_NAMES = {"train", "training", "test", "testing", "val", "valid", "validation"}
_THUMBNAIL_SIZE = (24, 24)


@dataclass(eq=False, kw_only=True)
class ImageFolder:
    """The readable images. ``names`` are paths within ``root``; ``labels`` their first folders."""

    root: Path
    names: list[str]
    labels: np.ndarray
    digests: np.ndarray  # Hashes of the pixels, which are equal for copies of one picture.
    median_size: int  # Of √(width · height).
    is_grey: bool
    unreadable: dict[str, str]  # The reason, by name.
    notes: list[Note]

    def __len__(self) -> int:
        return len(self.names)

    @property
    def paths(self) -> list[str]:
        return [os.path.join(self.root, name) for name in self.names]


def scan_folder(source: PathLike, on_progress: OnProgress) -> ImageFolder:
    root = Path(source)
    names, notes = _list_images(root)
    digests, sizes = np.zeros(len(names), np.int64), np.zeros(len(names), np.int64)
    has_color = np.zeros(len(names), bool)
    failures: dict[int, str] = {}

    def scan_image(index: int) -> None:
        try:
            image, (width, height) = open_image(root / names[index], _THUMBNAIL_SIZE)
        except UnreadableImageError as error:
            failures[index] = error.reason
            return
        pixels = np.asarray(image.convert("RGB"))
        digests[index] = int.from_bytes(hashlib.blake2b(pixels.tobytes(), digest_size=7).digest())
        sizes[index] = round((width * height) ** 0.5)
        has_color[index] = image.mode != "L" and (pixels[::4, ::4] != pixels[::4, ::4, :1]).any()

    for block in row_blocks(len(names), 256):
        on_progress(block.start / len(names), f"Checking {len(names):,} images")
        map_threads(scan_image, range(block.start, block.stop))
    unreadable = {names[index]: failures[index] for index in sorted(failures)}
    readable = [index for index in range(len(names)) if index not in failures]
    if not readable:
        first, reason = next(iter(unreadable.items()))
        raise SteepestError(f"No image in {root} can be read. The first is {first}: {reason}.")
    names, digests = [names[index] for index in readable], digests[readable]
    labels = np.array([_label(name) for name in names])
    if empty := sorted({_label(name) for name in unreadable} - set(labels.tolist())):
        text = f"No image of {listed(map(repr, empty))} can be read, so it is no class."
        notes.append(Note("unreadable-class", (), text))
    return ImageFolder(
        root=root,
        names=names,
        labels=labels,
        digests=digests,
        median_size=int(np.median(sizes[readable])),
        is_grey=not has_color.any(),
        unreadable=unreadable,
        notes=notes + _duplicate_notes(names, labels, digests),
    )


def unreadable_files(folders: list[ImageFolder]) -> list[dict[str, str]]:
    return [
        {"file": str(folder.root / name), "reason": reason}
        for folder in folders
        for name, reason in folder.unreadable.items()
    ]


def require_known_classes(folder: ImageFolder, classes: np.ndarray) -> None:
    if unknown := np.setdiff1d(folder.labels, classes).tolist():
        raise SteepestError(
            f"{folder.root} has the subfolder {unknown[0]!r}, but the model's classes are "
            f"{listed(map(repr, classes.tolist()), 8)}. Rename it or move it away."
        )


def _label(name: str) -> str:
    return unicodedata.normalize("NFC", name.partition("/")[0])  # macOS decomposes accents.


def _list_images(root: Path) -> tuple[list[str], list[Note]]:
    if not root.is_dir():
        raise SteepestError(f"There is no folder at {root}. Check the path.")
    errors: list[OSError] = []
    files = [Path(path).relative_to(root).as_posix() for path in walk_files(root, errors)]
    if errors:
        raise SteepestError(f"Cannot list {errors[0].filename}: {errors[0].strerror}.")
    names = [name for name in files if is_image_name(name) and "/" in name]
    if not names:
        raise SteepestError(
            f"{root} has no subfolder with images. Give each class a subfolder of its own, "
            f"such as {root / 'cat'} and {root / 'dog'}."
        )
    if all(name.count("/") > 1 for name in names):
        _refuse_parent_of_classes(root, sorted({_label(name) for name in names}))
    left_out = {
        "outside the class folders": [
            name for name in files if is_image_name(name) and "/" not in name
        ],
        "not named as an image": [name for name in files if not is_image_name(name)],
    }
    messages = [
        f"Left out {count(len(skipped), 'file')} {reason}: {listed(skipped, 3)}."
        for reason, skipped in left_out.items()
        if skipped
    ]
    return names, [Note("other-files", (), message) for message in messages]


def _refuse_parent_of_classes(root: Path, subfolders: list[str]) -> None:
    """Explain two usual layouts in which the classes are one level further down."""
    if len(subfolders) == 1:
        parent = root / subfolders[0]
        raise SteepestError(f"The class folders seem to be in {parent}. Give that one.")
    if all(name.lower() in _SPLIT_NAMES for name in subfolders):
        named_train = (name for name in subfolders if name.lower().startswith("train"))
        train = next(named_train, subfolders[-1])
        test = next(name for name in subfolders if name != train)
        raise SteepestError(
            f"The subfolders of {root} are {listed(subfolders)}, which are not classes. "
            f"To train, give {root / train} with `test={str(root / test)!r}`."
        )


def _duplicate_notes(names: list[str], labels: np.ndarray, digests: np.ndarray) -> list[Note]:
    _, picture_ids, n_copies = np.unique(digests, return_inverse=True, return_counts=True)
    duplicates = defaultdict(list)
    for row in np.flatnonzero(n_copies[picture_ids] > 1):
        duplicates[picture_ids[row]].append(row)
    messages = []
    if duplicates:
        extra = count(len(names) - len(n_copies), "image")
        messages.append(f"Found {extra} repeating another. A split keeps copies on one side.")
    if conflicts := [rows for rows in duplicates.values() if len(set(labels[rows])) > 1]:
        pictures = count(len(conflicts), "picture")
        example = listed((names[row] for row in conflicts[0]), 3)
        messages.append(f"Found {pictures} in several classes, such as {example}.")
    return [Note("duplicate-images", (), message) for message in messages]
