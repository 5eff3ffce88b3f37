"""The core install: dense networks work, and everything else gives the install command."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import steepest
from steepest.neural.backend.runtime import has_accelerator

SAVED = Path(__file__).parents[1] / "storage" / "format-1-methods.steepest"
EXTRA = ["jax", "optax", "equinox", "gymnasium", "huggingface_hub", "PIL"]

DENSE_FITS = """
import numpy as np
import steepest
from steepest.neural import Dense, MLPClassifier, MLPRegressor, Normalize, Sequential

rng = np.random.default_rng(0)
X, weights = rng.normal(size=(120, 4)), rng.integers(1, 4, 120)
y = np.abs(X[:, 0] + X[:, 1])
options = {"alpha": 0.1, "dropout": 0, "batch_size": 32, "verbose": True, "max_iter": 3}
models = [
    MLPClassifier(max_iter=3).fit(X, y > 1),
    MLPClassifier((5,), "tanh", solver="sgd", **options).fit(X, X > 0, weights),
    MLPRegressor((), "identity", early_stopping=True, validation_fraction=0.3).fit(X, X),
    MLPRegressor((5,), "logistic", non_negative=True, **options).fit(X, y, X_val=X, y_val=y),
    Sequential([Normalize(), Dense(3), Dense(1)]).fit(X, y, epochs=2),
]
models.append(models[0].transfer(Dense(1)).fit(X, y, epochs=2))


def outputs(models):
    return [getattr(model, "predict_proba", model.predict)(X) for model in models]
"""


def run_without(modules, script, *arguments):
    script = f"import sys; sys.modules.update(dict.fromkeys({modules}))\n{script}"
    command = [sys.executable, "-c", script, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_what_needs_the_extra_gives_the_install_command():
    requests = [
        "from steepest.jobs.images.run import train_images",
        "from steepest.jobs.agent.run import train_agent",
        "from steepest.rl import DQN",
        "from steepest.neural import AudioAugmentation",
        "from steepest.neural import ImageAugmentation",
        "from steepest.neural import ImageFiles",
        "from steepest.neural import minimize",
        "from steepest.neural import pretrained",
        "Sequential([BatchNorm(), Dense(1)]).fit([[0], [1]], [0, 1])",
        "Sequential([Dense(1)], loss=lambda y, f: f).fit([[0], [1]], [0, 1], sample_weight=2)",
        "Sequential([Dense(1)], input_shape=1).gradients([[0]], [0])",
        f"steepest.load({str(SAVED)!r})",
        f"steepest.load({str(SAVED.with_stem('format-1-rarer'))!r})",
        f"steepest.load({str(SAVED.parents[1] / 'rl' / 'format-1-stopped.steepest')!r})",
    ]
    script = """
import pydoc, steepest
from steepest.cli.images import image_command_for
from steepest.core.errors import MissingExtraError
from steepest.neural import *
assert image_command_for("train", ["table.csv"]) is None
assert "MLPRegressor" in dir(steepest.neural)
assert "hidden_layer_sizes" in pydoc.plain(pydoc.render_doc(steepest.neural))
for request in sys.argv[1:]:
    try:
        exec(request)
    except MissingExtraError as error:
        if "pip install '.[neural]'" in str(error):
            print(request)
"""
    assert run_without(EXTRA, script, *requests).splitlines() == requests


def test_dense_networks_give_the_same_results_without_the_extra(tmp_path):
    if has_accelerator():
        pytest.skip("with an accelerator, JAX trains them")
    path = tmp_path / "results.steepest"
    script = "steepest.save(models, sys.argv[1])\n"
    script += "steepest.save(outputs(steepest.load(sys.argv[1])), sys.argv[1])"
    run_without(EXTRA, DENSE_FITS + script, path)
    here = {}
    exec(DENSE_FITS, here)
    np.testing.assert_equal(steepest.load(path), here["outputs"](here["models"]))


def test_train_and_predict_with_a_network_work_without_the_extra(examples, tmp_path):
    script = "from steepest.cli.main import main; main()"
    table, out = examples / "winequality-red.csv", tmp_path / "model"
    options = ["--model", "neural", "--set", "max_iter=2", "--no-diagnose", "--out", out]
    # Matplotlib, which draws the report, installs and imports Pillow.
    run_without(EXTRA[:-1], script, "train", table, "--target", "quality", *options)
    run_without(EXTRA, script, "predict", out, table, "--out", tmp_path / "predicted.csv")
    assert steepest.read_table(tmp_path / "predicted.csv").height == 1599
