import shutil
import signal
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.signal
from sklearn.datasets import load_digits, make_moons

import steepest
from steepest import SteepestError
from steepest import neural as nn
from steepest.neural import Conv1D, Conv2D, Dense, Flatten, Sequential
from steepest.neural.backend import callbacks
from steepest.neural.kernels import drivers

MOONS = make_moons(200, noise=0.15, random_state=0)


def small(**settings):
    return Sequential([Dense(25), Dense(1, "sigmoid")], **{"learning_rate": 0.02} | settings)


def assert_same_weights(one, other):
    for left, right in zip(one.get_weights(), other.get_weights(), strict=True):
        np.testing.assert_array_equal(left, right)


def test_two_classes_with_text_labels_and_a_history_that_plots():
    X, y = MOONS
    labels = np.array(["no", "yes"])[y]
    model = small().fit(X, labels, epochs=40, validation_fraction=0.2)
    assert (model.predict_classes(X) == labels).mean() > 0.95
    assert model.predict(X).shape == (200, 1)
    assert set(model.predict_classes(X, threshold=0)) == {"yes"}
    assert model.history_.loss[-1] < model.history_.loss[0] / 3
    assert len(model.history_.plot().axes[0].lines) == 2
    assert "101 weights" in model.summary()


def test_set_weights_give_the_worked_activations_and_a_loss_from_logits():
    model = Sequential([Dense(2, name="hidden"), Dense(1, "sigmoid")], input_shape=2)
    model.set_weights([[[1, -1], [2, 1]], [0, -1]], "hidden").set_weights([[[2], [5]], [-6]], 1)
    hidden, output = model.activations([[1, 1], [0, 100]])
    np.testing.assert_array_equal(hidden, [[3, 0], [200, 99]])
    np.testing.assert_array_equal(output, [[0.5], [1]])
    # The second row's logit is 889: from the rounded probability, its loss would be infinite.
    assert model.evaluate([[1, 1], [0, 100]], [1, 0]) == pytest.approx((np.log(2) + 889) / 2)


def test_convolution_and_pooling_against_scipy():
    rng = np.random.default_rng(0)
    image, wave = rng.normal(size=(1, 7, 9)), rng.normal(size=(1, 12))
    model = Sequential([Conv2D(1, (2, 3)), nn.AveragePool2D((3, 2))], input_shape=(7, 9))
    full = scipy.signal.correlate(image[0], model.get_weights()[0][..., 0, 0], "valid")
    pooled = full[:, :6].reshape(2, 3, 3, 2).mean((1, 3))
    np.testing.assert_allclose(model.predict(image)[0, ..., 0], pooled, atol=1e-5)
    model = Sequential([Conv1D(1, 3, "relu", padding="same"), nn.MaxPool1D(3)], input_shape=12)
    full = scipy.signal.correlate(wave[0], model.get_weights()[0].ravel(), "same")
    np.testing.assert_allclose(model.predict(wave).ravel(), full.reshape(4, 3).max(1).clip(0), 1e-5)


def huber(y, predicted):
    return jnp.sqrt(1 + (y - predicted) ** 2).mean()


@pytest.mark.parametrize(
    ("layers", "shape", "loss"),
    [
        ([Dense(4, l2=0.1), nn.Dropout(0.3), Dense(3, "sigmoid")], (5,), "auto"),
        (
            [Conv1D(3, 3, "tanh", 2, "same"), nn.AveragePool1D(3, 1), Flatten(), Dense(3)],
            (9, 2),
            huber,
        ),
        (
            [Conv2D(16, 2), Conv2D(4, 3, l2=0.1), nn.MaxPool2D(), Flatten(), Dense(3)],
            (7, 7),
            "auto",
        ),
        (
            [nn.BatchNorm("tanh"), nn.MaxPool2D(), nn.GlobalAveragePool(), Dense(3, "softmax")],
            (4, 4, 3),
            "auto",
        ),
    ],
)
def test_gradients_match_finite_differences(layers, shape, loss):
    import jax

    from steepest.neural.training.autodiff import NetworkBatch, build_trainer

    rng = np.random.default_rng(1)
    model = Sequential(layers, input_shape=shape, loss=loss)
    model.set_weights([rng.normal(0, 0.5, array.shape) for array in model.get_weights()])
    X, y = rng.normal(size=(4, *shape)), np.eye(3)[[0, 1, 2, 1]]
    network, function, X, y = model._loss_operands(X, y)
    trainer, trained, context = build_trainer(network, function, None)
    batch = NetworkBatch(X, y, np.full(4, 0.25, np.float32), np.uint32(0))
    cost = jax.jit(lambda w: trainer.loss(w, batch, context)[0] + trainer.penalty(w, context))

    entries = model._weight_entries(None)
    for (index, name, size), gradient in zip(entries, model.gradients(X, y), strict=True):
        if name in trained[index]:
            nudge = 1e-3 * np.sign(rng.normal(size=size)) / np.float32(np.sqrt(gradient.size))
            ends = []
            for sign in (1, -1):
                moved = [dict(named) for named in trained]
                moved[index][name] = np.float32(trained[index][name] + sign * nudge)
                ends.append(float(cost(moved)))
            slope = (ends[0] - ends[1]) / 2e-3
            assert (gradient * nudge).sum() / 1e-3 == pytest.approx(slope, rel=0.02, abs=2e-3)


def test_plain_descent_with_weights_and_l2_reaches_the_ridge_solution():
    rng = np.random.default_rng(0)
    X, y, weights = rng.normal(size=(20, 2)), rng.normal(size=20), rng.integers(0, 4, 20)
    model = Sequential([Dense(1, l2=0.25)], optimizer="sgd", learning_rate=0.3)
    model.fit(X, y, epochs=100, sample_weight=weights)
    design, shares = np.c_[X, np.ones(20)], weights / weights.sum()
    exact = np.linalg.solve(
        design.T * shares @ design + np.diag([0.5, 0.5, 0]), design.T * shares @ y
    )
    np.testing.assert_allclose(np.concatenate(model.get_weights(), axis=None), exact, atol=1e-5)


def test_a_convolutional_network_learns_digits_is_saved_and_transfers(tmp_path, monkeypatch):
    digits = load_digits()
    X, y = digits.images.astype(np.uint8), digits.target
    layers = [nn.Normalize(), Conv2D(16, 3, "linear"), nn.BatchNorm("relu"), nn.MaxPool2D()]
    model = Sequential([*layers, Flatten(), Dense(10, "softmax")], learning_rate=0.01)
    model.fit(X[::2], y[::2], epochs=6, schedule="cosine")
    assert (model.predict_classes(X[1::2]) == y[1::2]).mean() > 0.93
    np.testing.assert_allclose(model.get_weights(0), [[X[::2].mean()], [X[::2].var()]], 1e-5)
    steepest.save(model, tmp_path / "m.steepest")
    loaded = steepest.load(tmp_path / "m.steepest")
    np.testing.assert_array_equal(loaded.predict(X[1::2]), model.predict(X[1::2]))

    parity = loaded.transfer(Dense(1, "sigmoid"), learning_rate=0.02)
    calls, call = [], drivers.call
    monkeypatch.setattr(drivers, "call", lambda *a: calls.append(len(a[2])) or call(*a))
    parity.fit(X[:256], y[:256] % 2, epochs=30)
    assert sum(calls) == 256  # Each image is convolved once, for all 30 epochs.
    assert (parity.predict_classes(X[1::2]) == y[1::2] % 2).mean() > 0.85
    np.testing.assert_array_equal(parity.get_weights(1)[0], model.get_weights(1)[0])
    parity.unfreeze().fit(X[:256], y[:256] % 2, epochs=1)
    assert (parity.get_weights(1)[0] != model.get_weights(1)[0]).any()
    assert_same_weights(loaded, model)

    # Ctrl-C arrives inside a kernel's callback, which XLA turns into an error of its own.
    monkeypatch.setattr(
        callbacks, "sum_blocks", lambda *_: signal.default_int_handler(signal.SIGINT, None)
    )
    with pytest.raises(KeyboardInterrupt):
        model.fit(X[::2], y[::2], epochs=1)
    assert_same_weights(loaded, model)


@pytest.mark.parametrize("patience", [3, 100])
def test_early_stopping_keeps_the_best_weights(patience):
    X, y = MOONS
    noisy = (X[100:], np.where(np.arange(100) % 4, y[100:], 1 - y[100:]))
    model = small().fit(
        X[:100], y[:100], epochs=40, validation_data=noisy, early_stopping=True, patience=patience
    )
    losses = model.history_.validation_loss
    assert model.evaluate(*noisy) == pytest.approx(min(losses))
    assert len(losses) == min(40, model.history_.kept_epoch + patience)
    assert losses[-1] > min(losses)


def test_an_interrupted_fit_resumes_to_the_same_weights(tmp_path):
    settings = {"epochs": 9, "early_stopping": True, "schedule": "cosine"}
    file, seen = tmp_path / "fit.checkpoint", []

    def interrupt(done, text):
        if done > 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        small().fit(*MOONS, **settings, checkpoint=file, progress=interrupt)
    resumed = small(random_state=None)
    resumed.fit(*MOONS, **settings, checkpoint=file, progress=lambda done, text: seen.append(text))
    whole = small().fit(*MOONS, **settings)
    assert seen[0].startswith("epoch 5 of 9")
    assert resumed.history_ == whole.history_
    assert_same_weights(resumed, whole)
    with pytest.raises(SteepestError, match="other data"):
        small().fit(MOONS[0] + 1, MOONS[1], **settings, checkpoint=file)
    file.write_text("my notes")
    with pytest.raises(SteepestError, match="not a checkpoint"):
        small().fit(*MOONS, checkpoint=file)
    assert file.read_text() == "my notes"


def test_a_checkpoint_of_version_0_1_resumes(tmp_path):
    def fit(**options):  # Version 0.1.0 wrote the file with this call, for 2 epochs.
        X = np.arange(48).reshape(16, 3) % 7
        model = Sequential([Dense(2, l2=0.1), nn.BatchNorm(), Dense(1)], learning_rate=0.01)
        return model.fit(X, X[:, 0], epochs=4, batch_size=8, **options)

    file, seen = shutil.copy(Path(__file__).with_name("version-0.1.checkpoint"), tmp_path), []
    resumed = fit(checkpoint=file, progress=lambda done, text: seen.append(text))
    assert seen[0].startswith("epoch 3 of 4")
    np.testing.assert_allclose(resumed.history_.loss, fit().history_.loss, 1e-3)


@pytest.mark.parametrize(
    ("scale", "rate", "cause"), [(1, 30, "learning rate"), (1e3, 0.01, "inputs")]
)
def test_a_loss_that_overflows_names_the_cause_and_keeps_good_weights(scale, rate, cause):
    X, y = MOONS[0][:20] * scale, MOONS[1][:20]
    model = Sequential([Dense(1)], optimizer="sgd", learning_rate=rate)
    with pytest.raises(nn.DivergedError, match=cause):
        model.fit(X, y, epochs=100)
    assert len(model.history_.loss) > 1
    assert model.evaluate(X, y) == pytest.approx(model.history_.loss[0], rel=1e-3)


def test_a_loss_that_turns_nan_late_keeps_the_progress_made():
    def loss(y, predicted):
        return jnp.sqrt(1 - predicted)

    model = Sequential([Dense(1)], loss=loss, learning_rate=0.05)
    with pytest.raises(nn.DivergedError, match="your loss"):
        model.fit(np.zeros((4, 1)), np.zeros(4), epochs=100)
    assert 0.9 < model.predict([[0]]).item() < 1


@pytest.mark.parametrize(
    ("layers", "X", "y", "message"),
    [
        ([Conv2D(2), Dense(1)], (4, 5, 5), [0] * 4, r"layer 1 \(Dense\).*\(3, 3, 2\).*\(18,\)"),
        (
            [Conv2D(2, 7, name="a")],
            (4, 5, 5),
            [0] * 4,
            r"layer 0 \(Conv2D 'a'\).*\(5, 5\).*\(7, 7, 1",
        ),
        ([Conv2D(2)], (4, 25), [0] * 4, r"\(25,\), but needs \(height, width"),
        ([Dense(3)], (4, 2), [0] * 4, r"layer 0.*\(3,\).*\(1,\)"),
        ([Dense(2, "softmax")], (4, 2), [0, 1, 2, 2], "2 classes apart, but y has 3"),
        ([Dense(1, "softmax")], (4, 2), [0] * 4, "always 1"),
        ([Dense(2, "softmax")], (2, 2), [[1, 1], [0, 1]], "sum to 1"),
        ([Dense(2, "sigmoid")], (1, 2), [[0, 5]], "from 0 to 1"),
        ([Dense(1, "sigmoid")], (2, 2), [0, np.nan], "Row 1 of y"),
        ([Dense(1)], (4, 2), [0] * 3, "4 rows"),
        ([Dense(2**20), Dense(2**20)], (1, 2), [0], "limit"),
    ],
)
def test_mistakes_are_explained(layers, X, y, message):
    with pytest.raises(SteepestError, match=message):
        Sequential(layers).fit(np.ones(X), y)


def test_other_shapes_are_refused_after_building():
    model = small(input_shape=2)
    with pytest.raises(SteepestError, match=r"layer 0 \(Dense\).*\(2,\).*\(3,\)"):
        model.predict(np.ones((4, 3)))
    with pytest.raises(SteepestError, match=r"kernel of layer 1.*\(25, 1\).*\(1, 25\)"):
        model.set_weights([np.ones((1, 25)), [0]], 1)


def test_a_file_whose_weights_do_not_fit_is_refused(tmp_path):
    model = Sequential([Conv2D(2)], input_shape=(5, 5, 3))
    model.network.weights[0]["kernel"] = np.zeros((3, 3, 1, 2), np.float32)
    steepest.save(model, tmp_path / "m.steepest")
    with pytest.raises(SteepestError, match="do not fit"):
        steepest.load(tmp_path / "m.steepest")


def test_a_file_whose_classes_or_pooling_windows_are_unusable_is_refused(tmp_path):
    labelled = Sequential([Dense(3, "softmax")], input_shape=2)
    labelled.classes_ = np.array(["a", "b"])
    pooled = Sequential([nn.MaxPool2D(60_000, padding="same")], input_shape=(2, 2))
    for model, message in ((labelled, "classes do not fit"), (pooled, "too large")):
        steepest.save(model, tmp_path / "m.steepest")
        with pytest.raises(SteepestError, match=message):
            steepest.load(tmp_path / "m.steepest")
