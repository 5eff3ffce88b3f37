"""Speed, memory and quality against peer libraries: ``python -m benchmarks --help``."""

import os

# These would hold the peers' BLAS to an older kernel. They must go before NumPy is imported.
for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(name, None)
