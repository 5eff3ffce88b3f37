"""The reports of an image model: its scores, its mistakes as pictures, and its network."""

from collections import Counter

import numpy as np

from steepest.jobs.images.folder import ImageFolder, unreadable_files
from steepest.jobs.images.summary import ImageSummary, ScoredImages
from steepest.jobs.score_blocks import scores_table
from steepest.neural.vision.image_files import UnreadableImageError, open_image
from steepest.report import (
    Bars,
    Block,
    Code,
    HeatMap,
    Item,
    Items,
    Report,
    ReportTable,
    Section,
    count,
    percent,
)
from steepest.report.gallery import Gallery

_MAX_PICTURES = 32
_PICTURES_PER_GALLERY = 8
_MAX_CONFUSION_CLASSES = 25
_MAX_UNREADABLE_LISTED = 8
_THUMBNAIL_SIZE = (112, 112)


def build_report(summary: ImageSummary) -> Report:
    model, test, folders = summary.model, summary.test, summary.folders
    height, width, channels = model.image_shape
    method = (
        f"The model is {model.method}, on {'grey' if channels == 1 else 'colour'} images "
        f"of {width} x {height} pixels. "
        + ("After scoring, it was fitted again to all " if summary.refitted else "It learnt from ")
        + f"{count(summary.fitted_images, 'image')}."
    )
    size = f"{count(len(folders[0]), 'image')} in {len(model.classes_):,} classes"
    history = model.network.history_
    network: list[Block] = [history.chart()] if history.loss else []
    network.append(Code(model.network.summary()))
    return Report(
        title=f"Classes of {folders[0].root.resolve().name}",
        summary=[*_score_blocks(test, "test image"), method, *_folder_blocks(folders)],
        sections=[*_error_sections(test), Section("The network", network)],
        subtitle=summary.subtitle(size),
    )


def build_evaluation_report(scored: ScoredImages) -> Report:
    return Report(
        title=f"Scores on {scored.folder.root}",
        summary=[*_score_blocks(scored, "image"), *_folder_blocks([scored.folder])],
        sections=_error_sections(scored),
    )


def _score_blocks(scored: ScoredImages, noun: str) -> list[Block]:
    accuracy = scored.scores["accuracy"]
    headline = (
        f"On {count(len(scored.rows), noun)}, the accuracy is {percent(accuracy.value)}, against "
        f"{percent(accuracy.trivial)} for always predicting the commonest class."
    )
    if not accuracy.low > accuracy.trivial:
        headline += " The model is not clearly better than that."
    return [headline, scores_table(scored.scores)]


def _folder_blocks(folders: list[ImageFolder]) -> list[Block]:
    """The files that could not be read, and the notes."""
    blocks: list[Block] = []
    if unreadable := unreadable_files(folders):
        listed = unreadable[:_MAX_UNREADABLE_LISTED]
        items = [Item(f"{failure['file']}: {failure['reason']}.") for failure in listed]
        if n_more := len(unreadable) - len(listed):
            items.append(Item(f"{n_more:,} more are named in the JSON result."))
        blocks.append(Items(items, f"Left out {count(len(unreadable), 'unreadable image')}"))
    if notes := [Item(note.message) for folder in folders for note in folder.notes]:
        blocks.append(Items(notes, "Notes"))
    return blocks


def _error_sections(scored: ScoredImages) -> list[Section]:
    return [Section("Mistakes", _mistake_blocks(scored)), Section("Classes", _class_blocks(scored))]


def _class_blocks(scored: ScoredImages) -> list[Block]:
    classes, confusion = scored.classes, scored.confusion
    counts = zip(classes, confusion.diagonal(), confusion.sum(1), confusion.sum(0), strict=True)
    rows = [
        [name, support, *(percent(correct / n) if n else None for n in (support, predicted))]
        for name, correct, support, predicted in counts
    ]
    table = ReportTable(["Class", "Images scored", "Recall", "Precision"], rows)
    if len(classes) > _MAX_CONFUSION_CLASSES:
        return [table]
    chart = HeatMap("Confusion", confusion, classes, classes, x_label="predicted", y_label="true")
    return [chart, table]


def _mistake_blocks(scored: ScoredImages) -> list[Block]:
    mistakes = scored.mistakes
    if not mistakes:
        return ["The model got every one of these images right."]
    pictures, captions = [], []
    for mistake in mistakes[:_MAX_PICTURES]:
        try:
            image, _ = open_image(scored.folder.root / mistake["file"], _THUMBNAIL_SIZE)
        except UnreadableImageError:  # A file that was moved since must not lose the run.
            continue
        image.thumbnail(_THUMBNAIL_SIZE)
        pictures.append(np.asarray(image.convert("RGB")))
        detail = f"{mistake['probability']:.0%}, {mistake['file'].rpartition('/')[2]}"
        captions.append((f"is {mistake['label']}", f"said {mistake['predicted_class']}", detail))
    blocks: list[Block] = [
        f"The model got {count(len(mistakes), 'image')} wrong. Its surest mistakes come "
        "first: look among them for images that are in the wrong folder."
    ]
    for first in range(0, len(pictures), _PICTURES_PER_GALLERY):
        shown = slice(first, first + _PICTURES_PER_GALLERY)
        title = f"Mistakes {first + 1} to {first + len(pictures[shown])}"
        blocks.append(Gallery(title, pictures[shown], captions[shown]))
    confusions = Counter(
        f"{mistake['label']} taken for {mistake['predicted_class']}" for mistake in mistakes
    )
    names, counts = zip(*confusions.most_common(8), strict=True)
    advice = "More images of the classes at the top would help most."
    return [*blocks, Bars("The commonest mistakes", names, counts, note=advice)]
