"""A file saved by an earlier release, as it is and with its contents altered at random."""

import contextlib
import json
import runpy
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import steepest
from steepest.storage import model_file

SAVED = Path(__file__).with_name("format-1.steepest")
METHODS = SAVED.with_stem("format-1-methods")
WRONG = [
    None,
    -1,
    0,
    2**40,
    1.5,
    "",
    "x",
    [],
    [[]],
    {},
    {"same": 0},
    {"float": "nan"},
    {"tuple": []},
]


# scikit-learn's own objects warn when its version has changed.
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_format_1_predicts_as_when_it_was_saved(examples):
    models = steepest.load(SAVED)
    for name, columns in json.loads(SAVED.with_suffix(".json").read_text()).items():
        predicted = steepest.predict(models[name], examples / "penguins.csv")[::40]
        for column, values in columns.items():
            assert predicted[column].to_list() == pytest.approx(values)


ROWS = np.sin(np.arange(60 * 16.0) ** 2).reshape(60, 16)


def answers(name, model):
    """Numbers that depend on all of a model in the file of methods."""
    if name == "process":
        return model.solve().q
    if name == "agent":
        return model.q_values(ROWS[0, :4])
    if name.startswith("recommender"):
        return model.recommend(["u1", "new"], n=3)["score"]
    rows = {"signals": ROWS[:3], "images": ROWS[:3].reshape(-1, 4, 4)}.get(name, ROWS[:3])
    use = next(filter(partial(hasattr, model), ["transform", "predict_proba", "predict"]))
    return model.score_samples(rows) if name == "detector" else getattr(model, use)(rows)


def test_format_1_of_every_method_answers_as_when_it_was_saved():
    pytest.importorskip("jax", reason="networks need the neural extra")
    models = steepest.load(METHODS)
    for name, expected in json.loads(METHODS.with_suffix(".json").read_text()).items():
        assert np.ravel(answers(name, models[name])) == pytest.approx(expected, 1e-4, 1e-6), name


def test_format_1_of_the_rarer_classes_answers_as_when_it_was_saved():
    pytest.importorskip("jax", reason="networks need the neural extra")
    recorded = runpy.run_path(str(SAVED.with_name("saved_models.py")))["answers"]
    path = SAVED.with_stem("format-1-rarer")
    models = steepest.load(path)
    for name, expected in json.loads(path.with_suffix(".json").read_text()).items():
        assert recorded(name, models[name]) == pytest.approx(expected, 1e-4, 1e-6), name


def test_a_parameter_that_is_newer_than_the_file_takes_its_default(tmp_path):
    model = steepest.trees.DecisionTreeRegressor(max_depth=2)
    del model.max_bins
    steepest.save(model, tmp_path / "older.steepest")
    parameters = steepest.load(tmp_path / "older.steepest").get_params()
    assert (parameters["max_depth"], parameters["max_bins"]) == (2, 10_000)


def places(node):
    for key in range(len(node)) if isinstance(node, list) else node:
        yield node, key
        if isinstance(node[key], list | dict):
            yield from places(node[key])


def altered_files(source, path, count, seed=0):
    """Write one altered file after another, each with a right checksum."""
    random = np.random.default_rng(seed)
    with safetensors.safe_open(source, "numpy") as file:
        contents = json.loads(file.metadata()["steepest"])
        arrays = [file.get_tensor(str(number)) for number in range(len(file.keys()) - 1)]
    spots = list(places(contents))
    for _ in range(count):
        node, key = spots[random.integers(len(spots))]
        kept, changed = node[key], list(arrays)
        if random.random() < 0.5:
            node[key] = WRONG[random.integers(len(WRONG))]
        else:
            at = random.integers(len(arrays))
            array = arrays[at]
            noise = np.frombuffer(random.bytes(array.nbytes), array.dtype).reshape(array.shape)
            flat = array.ravel()
            choices = [noise, flat[:-1], flat[:0], np.tile(flat, 2), array[None], (flat > 0) * 1.0]
            changed[at] = choices[random.integers(len(choices))]
        description, node[key] = json.dumps(contents), kept
        tensors = {str(number): array for number, array in enumerate(changed)}
        tensors["checksum"] = np.array([model_file._checksum(description, changed)], np.uint32)
        safetensors.numpy.save_file(tensors, path, {"steepest": description})
        yield path


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("source", [SAVED, METHODS], ids=["tables", "methods"])
def test_an_altered_file_fails_only_with_our_error(source, tmp_path):
    refused = 0
    for path in altered_files(source, tmp_path / "altered.steepest", 200):
        refused += 1
        with contextlib.suppress(steepest.SteepestError):
            steepest.load(path)
            refused -= 1
    assert 20 < refused < 200
