"""Write api.md from the public names and their docstrings: python docs/make_api.py"""

import importlib
import inspect
from pathlib import Path
from typing import Any

PAGES = {
    "steepest": "train.md",
    "steepest.tables": "reading.md",
    "steepest.linear": "linear.md",
    "steepest.trees": "trees.md",
    "steepest.neural": "neural.md",
    "steepest.cluster": "cluster.md",
    "steepest.decomposition": "pca.md",
    "steepest.anomaly": "detect.md",
    "steepest.recommend": "recommend.md",
    "steepest.rl": "rl.md",
    "steepest.serving": "production.md",
}
OPENING = """\
# The Python API

These names are public, as are those that the manual's examples import; all others may change.
`help(name)` explains each parameter and fitted attribute. Estimators also have scikit-learn's own
methods, such as `get_params` and `score`.
"""


def summary(item: Any) -> str:
    """The first paragraph of a docstring, on one line."""
    text = inspect.cleandoc(item.__doc__ or "")
    return " ".join(text.partition("\n\n")[0].split()).replace("``", "`")


def call(name: str, item: Any) -> str:
    """``name(parameters)``, without annotations or ``self``."""
    if isinstance(item, type) and issubclass(item, Exception):
        return name
    parameters = [
        one.replace(annotation=one.empty, default=plain(one.default))
        for one in inspect.signature(item).parameters.values()
        if one.name != "self"
    ]
    return f"{name}{inspect.Signature(parameters)}".replace("'…'", "…")


def plain(default: Any) -> Any:
    is_plain = isinstance(default, bool | int | float | str | tuple | None)
    return default if is_plain or default is inspect.Parameter.empty else "…"


def methods(kind: type) -> list[str]:
    found = []
    for name, member in inspect.getmembers(kind, inspect.isroutine):
        is_ours = str(getattr(inspect.unwrap(member), "__module__", "")).startswith("steepest")
        if is_ours and callable(member) and not name.startswith("_"):
            found.append(f"`{call(name, member)}`")
    return found


def reference() -> str:
    parts = [OPENING]
    for package, page in PAGES.items():
        module = importlib.import_module(package)
        parts.append(f"## [`{package}`]({page})\n")
        for name in sorted(
            module._HOMES if package == "steepest" else module.__all__, key=str.casefold
        ):
            item = getattr(module, name)
            parts.append(f"### {name}\n\n`{call(name, item)}`\n\n{summary(item)}\n")
            if isinstance(item, type) and (listed := methods(item)):
                parts.append(f"Methods: {', '.join(listed)}.\n")
    return "\n".join(parts)


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(reference(), "utf-8")
