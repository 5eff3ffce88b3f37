"""Plain NumPy functions, for ``FunctionTransformer`` and ``TransformedTargetRegressor``."""

import numpy as np

CLASSES = ()
FUNCTIONS = (np.abs, np.exp, np.expm1, np.log, np.log1p, np.log2, np.log10, np.sqrt, np.square)
