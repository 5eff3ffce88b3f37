import numpy as np
import pytest
import safetensors.numpy
import scipy.special
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from sklearn.datasets import load_sample_image

from steepest import SteepestError
from steepest.neural import pretrained
from steepest.neural.vision import resnet


def plain_resnet(file, image):
    """He and others' network, straight from timm's tensors: channels first, in float64."""
    tensors = safetensors.numpy.load_file(file)

    def windows(x, size, stride):
        x = np.pad(x, ((0, 0), (size // 2,) * 2, (size // 2,) * 2))
        return sliding_window_view(x, (size, size), (1, 2))[:, ::stride, ::stride]

    def unit(x, convolution, norm, stride):
        kernel = tensors[f"{convolution}.weight"]
        z = np.tensordot(kernel, windows(x, kernel.shape[-1], stride), ((1, 2, 3), (0, 3, 4)))
        scale, shift, mean, variance = (
            tensors[f"{norm}.{part}"][:, None, None]
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        return (z - mean) / np.sqrt(variance + 1e-5) * scale + shift

    x = ((image / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1)
    x = windows(unit(x, "conv1", "bn1", 2).clip(0), 3, 2).max((3, 4))
    for block in sorted({name[:8] for name in tensors if name.startswith("layer")}):
        halves = f"{block}.downsample.0.weight" in tensors
        z = unit(x, f"{block}.conv1", f"{block}.bn1", 1 + halves).clip(0)
        kept = unit(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if halves else x
        x = (unit(z, f"{block}.conv2", f"{block}.bn2", 1) + kept).clip(0)
    return scipy.special.softmax(tensors["fc.weight"] @ x.mean((1, 2)) + tensors["fc.bias"])


def test_a_local_folder_matches_the_plain_network(small_resnet):
    image = np.random.default_rng(0).integers(0, 256, (30, 30, 3), np.uint8)
    expected = plain_resnet(small_resnet / "model.safetensors", image)
    np.testing.assert_allclose(pretrained(small_resnet, 30).predict([image])[0], expected, 1e-4)


def test_the_published_resnet_matches_the_plain_network_and_knows_a_flower():
    try:
        model = pretrained()
    except resnet.DownloadError as error:
        pytest.skip(f"needs {resnet.DEFAULT}: {error}")
    image = np.asarray(Image.fromarray(load_sample_image("flower.jpg")).resize((224, 224)))
    chances = model.predict([image])[0]
    np.testing.assert_allclose(
        chances, plain_resnet(resnet._files(resnet.DEFAULT_MODEL)[1], image), 1e-3
    )
    assert 985 in chances.argsort()[-5:]  # ImageNet's daisy.


def test_what_cannot_be_loaded_is_explained(tmp_path):
    with pytest.raises(SteepestError, match=r"config\.json"):
        pretrained(tmp_path)
    (tmp_path / "config.json").write_text('{"architecture": "vit_base"}')
    with pytest.raises(SteepestError, match="vit_base"):
        pretrained(tmp_path)
