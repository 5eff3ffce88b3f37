"""Rules that hold for all of the source: documented parameters, distinct names, no cycles."""

import ast
import graphlib
import importlib
import inspect
import random
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from sklearn.utils import check_random_state

import steepest
from steepest.core.errors import MissingExtraError

PACKAGES = "anomaly cluster decomposition linear neural recommend rl tables trees"
SOURCE = Path(steepest.__file__).parents[1]
MODULES = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted((SOURCE / "steepest").rglob("*.py"))
}


def public_classes():
    for package in PACKAGES.split():
        module = importlib.import_module(f"steepest.{package}")
        for name in module.__all__:
            try:
                kind = getattr(module, name)
            except MissingExtraError:
                continue
            uses = ("fit", "learn", "recommend", "solve")
            if isinstance(kind, type) and any(hasattr(kind, use) for use in uses):
                yield pytest.param(kind, id=f"{package}.{name}")


@pytest.mark.parametrize("kind", list(public_classes()))
def test_each_parameter_has_its_own_line_with_type_and_default(kind):
    section = re.search(
        r"^Parameters\n-+\n(.*?)(?=^\w[\w ]*\n-+$|\Z)", inspect.getdoc(kind), re.M | re.S
    )
    entries = dict(re.findall(r"^(\w+) : (.+)\n    \S", section[1] if section else "", re.M))
    parameters = inspect.signature(kind).parameters
    assert entries.keys() == parameters.keys()
    for name, parameter in parameters.items():
        kind_of_value, _, default = entries[name].partition(", default=")
        assert kind_of_value, name
        if parameter.default is parameter.empty:
            assert not default, name
        elif repr(parameter.default) != "<factory>":
            assert ast.literal_eval(default) == parameter.default, name


def test_no_two_classes_share_a_name():
    trees = (ast.parse(path.read_text("utf-8")) for path in MODULES.values())
    nodes = (node for tree in trees for node in ast.walk(tree))
    names = Counter(node.name.lstrip("_") for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def imports_of(path):
    """The project's modules that a file imports, inside functions too."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and str(node.module).startswith("steepest"):
            inner = (f"{node.module}.{name.name}" for name in node.names)
            yield from (name if name in MODULES else node.module for name in inner)


def test_imports_form_no_cycle():
    graph = {name: set(imports_of(path)) - {name} for name, path in MODULES.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)


def test_unseeded_chance_is_the_same_in_every_run():
    """``conftest.py`` sees to it, through a name in NumPy that a new version could drop."""
    entropy = random.Random(0).getrandbits(128)
    assert np.random.default_rng().random() == np.random.default_rng(entropy).random()
    assert check_random_state(None).rand() == np.random.RandomState(0).rand()
