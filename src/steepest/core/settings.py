"""Keep a user's global settings of other libraries from changing what our own code computes."""

import contextlib
from collections.abc import Iterator

import sklearn


@contextlib.contextmanager
def array_outputs() -> Iterator[None]:
    """Transformers give arrays in here, whatever ``transform_output`` is. It also decorates."""
    with sklearn.config_context(transform_output="default"):
        yield
