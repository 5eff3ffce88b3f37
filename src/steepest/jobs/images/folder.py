"""One pass over a labelled folder: what can be read, what is repeated, and how large it is."""

import hashlib
import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from steepest.core.errors import SteepestError
from steepest.core.threads import map_threads, row_blocks
from steepest.models.image_paths import PathLike, files_within, is_image_name
from steepest.neural.vision.image_files import UnreadableImageError, upright_image
from steepest.report import count, listed
from steepest.tables import Note

Progress = Callable[[float, str], None]
_PARTS = {"train", "training", "test", "testing", "val", "valid", "validation"}
_THUMBNAIL = (24, 24)


@dataclass(eq=False)
class Folder:
    """The readable images. ``names`` are paths within ``root``; ``labels`` their first folders."""

    root: Path
    names: list[str]
    labels: np.ndarray
    digests: np.ndarray  # Equal for copies of one picture.
    side: int  # The median of √(width · height).
    is_grey: bool
    unreadable: dict[str, str]  # Why, by name.
    notes: list[Note]

    def __len__(self) -> int:
        return len(self.names)

    @property
    def paths(self) -> list[str]:
        return [os.path.join(self.root, name) for name in self.names]


def survey(source: PathLike, on_progress: Progress) -> Folder:
    root = Path(source)
    names, notes = _image_names(root)
    # For each: a digest, its side, and whether it has colour.
    facts, unreadable = np.zeros((len(names), 3), np.int64), {}

    def look(at: int) -> None:
        try:
            image, size = upright_image(os.path.join(root, names[at]), _THUMBNAIL)
        except UnreadableImageError as error:
            unreadable[at] = error.reason
            return
        pixels = np.asarray(image.convert("RGB"))
        digest = hashlib.blake2b(pixels.tobytes(), digest_size=7).digest()
        coloured = image.mode != "L" and (pixels[::4, ::4] != pixels[::4, ::4, :1]).any()
        facts[at] = int.from_bytes(digest), round((size[0] * size[1]) ** 0.5), coloured

    for block in row_blocks(len(names), 256):
        on_progress(block.start / len(names), f"Checking {len(names):,} images")
        map_threads(look, range(block.start, block.stop))
    reasons = {names[at]: unreadable[at] for at in sorted(unreadable)}
    facts = np.delete(facts, list(unreadable), axis=0)
    names = [name for name in names if name not in reasons]
    if not names:
        first, reason = next(iter(reasons.items()))
        raise SteepestError(f"No image in {root} can be read. The first is {first}: {reason}.")
    labels = np.array([_label(name) for name in names])
    if lost := sorted({_label(name) for name in reasons} - set(labels.tolist())):
        text = f"No image of {listed(map(repr, lost))} can be read, so it is no class."
        notes.append(Note("unreadable-class", (), text))
    notes += _notes_on_copies(names, labels, facts[:, 0])
    side = int(np.median(facts[:, 1]))
    return Folder(root, names, labels, facts[:, 0], side, not facts[:, 2].any(), reasons, notes)


def _label(name: str) -> str:
    return unicodedata.normalize("NFC", name.partition("/")[0])  # macOS stores accents apart.


def _image_names(root: Path) -> tuple[list[str], list[Note]]:
    if not root.is_dir():
        raise SteepestError(f"There is no folder at {root}. Check the path.")
    unlisted: list[OSError] = []
    files = [Path(path).relative_to(root).as_posix() for path in files_within(root, unlisted)]
    if unlisted:
        raise SteepestError(f"Cannot list {unlisted[0].filename}: {unlisted[0].strerror}.")
    names = [name for name in files if is_image_name(name) and "/" in name]
    if not names:
        raise SteepestError(
            f"{root} has no subfolder with images. Give each class a subfolder of its own, "
            f"such as {root / 'cat'} and {root / 'dog'}."
        )
    tops = sorted({_label(name) for name in names})
    if all(name.count("/") > 1 for name in names):
        if len(tops) == 1:
            raise SteepestError(f"The class folders seem to be in {root / tops[0]}. Give that one.")
        if all(top.lower() in _PARTS for top in tops):
            train = next((top for top in tops if top.lower().startswith("train")), tops[-1])
            test = next(top for top in tops if top != train)
            raise SteepestError(
                f"The subfolders of {root} are {listed(tops)}, which are not classes. "
                f"To train, give {root / train} with --test {root / test}."
            )
    left_out = {
        "outside the class folders": [
            one for one in files if is_image_name(one) and "/" not in one
        ],
        "not named as an image": [one for one in files if not is_image_name(one)],
    }
    return names, [
        Note("other-files", (), f"Left out {count(len(some), 'file')} {why}: {listed(some, 3)}.")
        for why, some in left_out.items()
        if some
    ]


def _notes_on_copies(names: list[str], labels: np.ndarray, digests: np.ndarray) -> list[Note]:
    _, picture, copies = np.unique(digests, return_inverse=True, return_counts=True)
    repeated = defaultdict(list)
    for row in np.flatnonzero(copies[picture] > 1):
        repeated[picture[row]].append(row)
    notes = []
    if repeated:
        extra = count(len(names) - len(copies), "image")
        notes.append(f"Found {extra} repeating another. A split keeps copies on one side.")
    if torn := [rows for rows in repeated.values() if len(set(labels[rows])) > 1]:
        example = listed((names[row] for row in torn[0]), 3)
        notes.append(f"Found {count(len(torn), 'picture')} in several classes, such as {example}.")
    return [Note("duplicate-images", (), text) for text in notes]
