import importlib.util
import json

import numpy as np
import pytest
import safetensors.numpy

CORE_INSTALL = ("test_mlp.py", "test_without_extra.py")


def pytest_pycollect_makemodule(module_path, parent):
    if importlib.util.find_spec("jax") is None and module_path.name not in CORE_INSTALL:
        return _Skipped.from_parent(parent, path=module_path)
    return None


class _Skipped(pytest.Module):
    def collect(self):
        pytest.skip("needs the neural extra")


@pytest.fixture(scope="session")
def small_resnet(tmp_path_factory):
    """A folder in timm's format, with random weights for a ResNet of two narrow stages."""
    rng, tensors = np.random.default_rng(0), {}

    def add(convolution, norm, filters, channels, size):
        shape = (filters, channels, size, size)
        tensors[f"{convolution}.weight"] = rng.normal(0, (channels * size**2) ** -0.5, shape)
        for part in ("weight", "bias", "running_mean"):
            tensors[f"{norm}.{part}"] = rng.normal(0, 1 if part == "weight" else 0.2, filters)
        tensors[f"{norm}.running_var"] = rng.uniform(0.5, 2, filters)

    add("conv1", "bn1", 16, 3, 7)
    for block, filters in (("layer1.0", 16), ("layer2.0", 24)):
        add(f"{block}.conv1", f"{block}.bn1", filters, 16, 3)
        add(f"{block}.conv2", f"{block}.bn2", filters, filters, 3)
    add("layer2.0.downsample.0", "layer2.0.downsample.1", 24, 16, 1)
    tensors |= {"fc.weight": rng.normal(size=(5, 24)), "fc.bias": rng.normal(size=5)}
    folder = tmp_path_factory.mktemp("resnet")
    floats = {name: values.astype(np.float32) for name, values in tensors.items()}
    safetensors.numpy.save_file(floats, folder / "model.safetensors")
    scaling = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
    config = {"architecture": "resnet18", "pretrained_cfg": scaling}
    (folder / "config.json").write_text(json.dumps(config))
    return folder
