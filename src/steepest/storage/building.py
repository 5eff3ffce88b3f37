"""Records of the current format to objects that are checked, and known to predict."""

import copy
import inspect
from typing import Any

import numpy as np

from steepest.core.errors import SteepestError
from steepest.storage import registry
from steepest.storage.encoding import COLLECTIONS, PLAIN
from steepest.storage.fields import check_state
from steepest.storage.records import Record

MAX_FEATURES = 100_000_000


def build(saved: Any) -> Any:
    """``saved``, with an object in the place of each record."""
    builder = _Builder()
    model = builder.build(saved)
    for part in builder.to_try:
        _try_out(part)
    return model


class _Builder:
    def __init__(self) -> None:
        self.to_try: list[Any] = []  # The outermost objects that can make up their own input.
        self._built: dict[int, Any] = {}

    def build(self, value: Any) -> Any:
        kind = type(value)
        if kind is list or kind in COLLECTIONS.values():
            return value if PLAIN.issuperset(map(type, value)) else kind(map(self.build, value))
        if kind is dict:
            return {self.build(key): self.build(item) for key, item in value.items()}
        if kind is Record or (kind is np.ndarray and value.dtype == object):  # These may be shared.
            if id(value) not in self._built:
                make = self._instance if kind is Record else self._array
                self._built[id(value)] = make(value)
            return self._built[id(value)]
        return value

    def _array(self, array: Any) -> np.ndarray:
        items = self.build(array.ravel().tolist())
        return np.fromiter(items, object, len(items)).reshape(array.shape)

    def _instance(self, record: Any) -> Any:
        kind, outside = registry.find(record.name), len(self.to_try)
        state = self.build(record.state)
        if registry.is_ours(kind):
            check_state(kind, state)
            instance = kind(**state) if issubclass(kind, tuple) else _restored(kind, state)
        else:
            instance = _restored(kind, _harmless(kind, state))
        if "feature_names_in_" in state:
            _check_feature_names(state)
        if hasattr(kind, "_check_loaded"):
            instance._check_loaded()
        if hasattr(kind, "_try_out") or (registry.is_ours(kind) and _takes_numbers(instance)):
            self.to_try[outside:] = [instance]
        elif record.name in registry.NUMERIC_TRANSFORMERS and _takes_numbers(instance):
            self.to_try.append(instance)
        return instance


def _restored(kind: Any, state: dict[str, Any]) -> Any:
    instance = kind.__new__(kind)
    if hasattr(kind, "__setstate__"):
        instance.__setstate__(state)
    else:
        vars(instance).update(state)  # This reaches frozen dataclasses too.
    return instance


def _harmless(kind: type, state: dict[str, Any]) -> dict[str, Any]:
    """The state of a scikit-learn object, whose fields are that library's to choose."""
    for name in state:
        if name.startswith("__") or inspect.isfunction(getattr(kind, name, None)):
            raise SteepestError(f"it replaces the method {name!r} of {kind.__name__}")
    parameters = inspect.signature(kind).parameters.values()
    newer = {one.name: one.default for one in parameters if one.default is not one.empty}
    # A pipeline's cache folder holds pickles, which a later fit would open.
    return newer | state | ({"memory": None} if "memory" in newer else {})


def _check_feature_names(state: dict[str, Any]) -> None:
    names = state["feature_names_in_"]
    n_features = state.get("n_features_in_", len(names))  # A wrapper may ask its inner estimator.
    if names.shape != (n_features,) or not all(isinstance(name, str) for name in names):
        raise SteepestError("its feature names do not fit its features")


def _takes_numbers(instance: Any) -> bool:
    return "n_features_in_" in getattr(instance, "__dict__", ())


def _try_out(model: Any) -> None:
    """Answer one made-up row. That finds the parts that do not fit each other, whichever they are.

    It comes after each ``_check_loaded``, which covers what compiled code would not check itself.
    """
    try:
        with np.errstate(all="ignore"):
            model._try_out() if hasattr(model, "_try_out") else _try_estimator(model)
    except ImportError:
        raise
    except Exception as error:
        raise SteepestError(f"its {type(model).__name__} cannot predict") from error


def _try_estimator(estimator: Any) -> None:
    import sklearn  # It is slow to import, and not every model needs it.

    estimator, width = copy.copy(estimator), estimator.n_features_in_
    vars(estimator).pop("feature_names_in_", None)
    if width > MAX_FEATURES:
        raise ValueError("The number of features is beyond the limit.")
    row = np.ones((1, width))
    with sklearn.config_context(transform_output="default"):  # A sparse output fits no frame.
        for method in ("transform", "predict", "predict_proba"):
            if hasattr(estimator, method):
                getattr(estimator, method)(row)
