"""What ``compile`` did."""

from dataclasses import asdict, dataclass
from typing import Any

from steepest.jobs.outputs import to_jsonable


@dataclass(kw_only=True)
class CompileResult:
    """The kernel cache after ``compile_kernels``.

    Attributes
    ----------
    folder : str
        The cache is in the ``.kernel`` files below this.
    kernels : int
        The number of those files.
    new_kernels : int
        How many of them this run wrote.
    size : int
        Their bytes.
    processor : str
        The one that the code is for.
    warning : str or None
        Why a later run may not find the cache, and the remedy.
    seconds : float
        The time taken.
    """

    folder: str
    kernels: int
    new_kernels: int
    size: int
    processor: str
    warning: str | None
    seconds: float = 0.0

    def to_dict(self) -> dict[str, Any]:
        return to_jsonable({"job": "compile", **asdict(self)})
