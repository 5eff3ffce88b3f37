import numpy as np
import pytest

from steepest.neural import AudioAugmentation, Dense, Flatten, ImageAugmentation, Sequential


def spot_positions(augmentation):
    """Where a spot 8 pixels right of the centre lands, as (right + i · down), in many copies."""
    y, x = np.mgrid[-16:17, -16:17]
    moved = augmentation(np.tile(np.exp(-((x - 8) ** 2 + y**2) / 2), (200, 1, 1)), seed=1)
    return (moved * (x + 1j * y)).sum((1, 2)) / moved.sum((1, 2))


def test_rotation_and_scaling_span_their_limits():
    spots = spot_positions(ImageAugmentation(rotate=30, scale=0.25))
    degrees = np.degrees(np.angle(spots))
    assert (degrees.min(), degrees.max()) == pytest.approx((-30, 30), abs=1.5)
    assert (abs(spots).min(), abs(spots).max()) == pytest.approx((6, 10), abs=0.2)


def test_flip_and_shift():
    spots = spot_positions(ImageAugmentation(shift=0.1, flip=True))
    assert 0.4 < (spots.real < 0).mean() < 0.6
    assert np.abs(spots.imag).max() == pytest.approx(3.3, abs=0.15)


def test_a_warp_moves_parts_differently_and_smoothly():
    ramp = np.broadcast_to(np.arange(40.0)[:, None], (8, 40, 40, 3))
    moves = (ImageAugmentation(warp=0.05)(ramp) - ramp)[:, :, 3:-3]
    assert 1.5 < np.abs(moves).max() <= 2
    assert moves.std((1, 2, 3)).min() > 0.3
    assert np.abs(np.diff(moves, axis=2)).max() < 0.5


def test_noise_is_seeded_and_follows_the_range_of_values():
    images = np.zeros((2, 50, 50))
    images[:, 0, 0] = 1, 255
    noisy = ImageAugmentation(noise=0.1)
    np.testing.assert_allclose((noisy(images) - images).std((1, 2)), [0.1, 25.5], rtol=0.05)
    np.testing.assert_array_equal(noisy(images, seed=3), noisy(images, seed=3))
    assert (noisy(images, seed=3) != noisy(images, seed=4)).mean() > 0.99


def test_background_is_mixed_in_at_the_ratio_asked_for():
    time = np.arange(1000)
    waves = np.sin(time * 2 * np.pi / 100) * np.array([[1], [50], [1]])
    hum = np.sin(np.arange(700) * 2 * np.pi / 20)
    added = AudioAugmentation([hum], snr=(10, 10))(waves) - waves
    np.testing.assert_allclose(20 * np.log10(waves.std(1) / added.std(1)), 10, atol=0.01)
    assert np.abs(np.fft.rfft(added)).argmax(1).tolist() == [50] * 3
    assert not np.allclose(added[0], added[2], atol=0.01)


def test_audio_shift_and_gain():
    clicks = np.zeros((200, 100, 1))
    clicks[:, 50] = 1
    moved = AudioAugmentation(snr=(80, 80), shift=0.2, gain=6)(clicks)[..., 0]
    assert (moved.argmax(1).min(), moved.argmax(1).max()) == pytest.approx((31, 69), abs=1)
    assert (moved.max(1).min(), moved.max(1).max()) == pytest.approx((0.5, 2), rel=0.05)


def test_only_training_batches_are_changed():
    # The class is the side that is bright, so flipping leaves nothing to learn from.
    X, y = np.tile(np.eye(2)[:, None], (64, 1, 1)), np.tile([0, 1], 64)
    model = Sequential([Flatten(), Dense(1, "sigmoid")], learning_rate=1e-9, input_shape=(1, 2))
    model.set_weights([[[-8], [8]], [0]])
    model.fit(X, y, epochs=3, validation_data=(X, y), augment=ImageAugmentation(flip=True))
    assert max(model.history_.validation_loss) < 0.001
    assert np.mean(model.history_.loss) == pytest.approx(4, abs=0.6)
    assert len(set(np.round(model.history_.loss, 2))) > 1
