"""The files of every released format, as they are and with their contents altered at random."""

import json
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import steepest
from steepest.storage import FORMAT, model_file, registry

pytest.importorskip("jax", reason="the files hold networks, which need the neural extra")
pytest.importorskip("faiss", reason="the files hold an index, which needs the index extra")

HERE = Path(__file__).parent
FILES = sorted(HERE.glob("format-*.steepest"))
answers = runpy.run_path(str(HERE / "saved_models.py"))["answers"]
WRONG = [None, -1, 0, 2**40, 1.5, "", "x", [], [[]], {}]
WRONG += [{"same": 0}, {"float": "nan"}, {"tuple": []}]
# An alteration can leave a sound model that is unfitted, or that wants other rows and says so.
OTHER_INPUT = "The table lacks|names should match|held in training|is undefined at row|not fitted"
OTHER_INPUT += "|unlike the training rows"


def recorded(path):
    return json.loads(path.with_suffix(".json").read_text())


def models_in(paths):
    pairs = [(path, name) for path in paths for name in recorded(path)]
    ids = [f"{path.stem}-{re.sub('[ ,]+', '_', name)}" for path, name in pairs]
    return pytest.mark.parametrize(("path", "name"), pairs, ids=ids)


@pytest.fixture(scope="module")
def loaded():
    return {path: steepest.load(path) for path in FILES}


def opened(path):
    with safetensors.safe_open(path, "numpy") as file:
        arrays = [file.get_tensor(str(number)) for number in range(len(file.keys()) - 1)]
        return json.loads(file.metadata()["steepest"]), arrays


def write(path, contents, arrays):
    """Any contents, with a right checksum."""
    description = json.dumps(contents)
    tensors = {str(number): array for number, array in enumerate(arrays)}
    tensors["checksum"] = np.array([model_file._checksum(description, arrays)], np.uint32)
    safetensors.numpy.save_file(tensors, path, {"steepest": description})


def places(node):
    for key in range(len(node)) if isinstance(node, list) else node:
        yield node, key
        if isinstance(node[key], list | dict):
            yield from places(node[key])


def objects_in(contents):
    """The name, the field names and the field values of each saved object."""
    bodies = (node[key] for node, key in places(contents) if key == "object")
    return [(name, *state["dict"]) for name, state in bodies]


@pytest.mark.kernels
@models_in(FILES)
def test_a_saved_model_answers_as_when_it_was_saved(path, name, loaded, tmp_path):
    expected = recorded(path)[name]
    if isinstance(expected, dict):  # The first file has its answers by column.
        expected = [cell for column in expected.values() for cell in column]
    # Networks compute in float32, whose rounding depends on the processor.
    expected = [pytest.approx(one, 1e-4, 1e-6) if type(one) is float else one for one in expected]
    assert answers(name, loaded[path][name]) == expected
    steepest.save(loaded[path][name], tmp_path / "again.steepest")
    again = steepest.load(tmp_path / "again.steepest")
    assert answers(name, again) == expected


def test_every_class_that_can_be_saved_is_in_a_fixture(loaded, tmp_path):
    steepest.save(list(loaded.values()), tmp_path / "all.steepest")
    held = {name for name, *_ in objects_in(opened(tmp_path / "all.steepest")[0])}
    assert held == set(registry.CLASSES)


def test_each_format_has_its_fixtures():
    assert {opened(path)[0]["format"] for path in FILES} == set(range(1, FORMAT + 1))


def test_a_field_that_is_renamed_or_lost_is_an_error(tmp_path):
    path, X = tmp_path / "model.steepest", np.arange(8.0)[:, None]
    steepest.save(steepest.linear.LogisticRegression(threshold=0.17).fit(X, X[:, 0] > 3), path)
    contents, arrays = opened(path)
    [(_, names, values)] = objects_in(contents)
    at = names.index("threshold")
    names[at] = "cutoff"
    write(path, contents, arrays)
    with pytest.raises(steepest.SteepestError, match="unknown field, 'cutoff'"):
        steepest.load(path)
    del names[at], values[at]
    write(path, contents, arrays)
    with pytest.raises(steepest.SteepestError, match="lacks the field 'threshold'"):
        steepest.load(path)


def test_a_model_that_would_not_load_is_not_saved(tmp_path):
    model = steepest.linear.LinearRegression().fit([[0], [1]], [0, 1])
    del model.coef_
    with pytest.raises(steepest.SteepestError, match="lacks the field 'coef_'"):
        steepest.save(model, tmp_path / "model.steepest")


def altered(contents, arrays, random):
    """A copy with one change: to a value, to a list's length, or to an array."""
    contents, arrays = json.loads(json.dumps(contents)), list(arrays)
    if arrays and random.random() < 0.4:
        at = random.integers(len(arrays))
        array, flat = arrays[at], arrays[at].ravel()
        noise = np.frombuffer(random.bytes(array.nbytes), array.dtype).reshape(array.shape)
        shorter = np.atleast_1d(array)[..., :-1].copy()
        choices = [noise, shorter, flat[:0], np.tile(flat, 2), array[None], (array > 0) * 1.0]
        arrays[at] = np.asarray(choices[random.integers(len(choices))])
        return contents, arrays
    spots = list(places(contents["model"]))
    node, key = spots[random.integers(len(spots))]
    if random.random() < 0.1:
        del node[key]
    else:
        node[key] = WRONG[random.integers(len(WRONG))]
    return contents, arrays


@pytest.mark.filterwarnings("ignore")
@models_in([path for path in FILES if path.name.startswith(f"format-{FORMAT}-")])
def test_an_altered_model_is_refused_or_predicts(path, name, loaded, tmp_path, request):
    copy = tmp_path / "altered.steepest"
    steepest.save(loaded[path][name], copy)
    contents, arrays = opened(copy)
    refused, count = 0, request.config.getoption("alterations")
    for seed in range(count):
        write(copy, *altered(contents, arrays, np.random.default_rng(seed)))
        try:
            model = steepest.load(copy)
        except steepest.SteepestError:
            refused += 1
            continue
        try:
            answers(name, model)
        except Exception as error:
            if not (isinstance(error, ValueError) and re.search(OTHER_INPUT, str(error))):
                raise AssertionError(f"Alteration {seed} loads, but cannot predict.") from error
    assert refused > count / 5


def test_a_model_that_does_not_answer_each_row_is_refused(tmp_path):
    model = steepest.load(HERE / "format-1.steepest")["linear"]
    model.predictors[0].estimator.members.clear()
    steepest.save(model, tmp_path / "empty.steepest")
    with pytest.raises(steepest.SteepestError, match="cannot predict"):
        steepest.load(tmp_path / "empty.steepest")
