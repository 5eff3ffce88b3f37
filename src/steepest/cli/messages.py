"""Errors name a Python argument in backticks. On the command line, its option stands there."""

import ast
import re
import shlex
from collections.abc import Collection
from typing import Any

_SPELLED_OTHERWISE = {
    "base": "from",
    "false_alarm_rate": "false-alarms",
    "header": "header-row",
    "params": "set",
    "ratios": "ratio",
    "types": "type",
}


def with_options(message: str, options: Collection[str]) -> str:
    """``message`` with `task="regression"` as --task regression, if that is among ``options``."""

    def spelled(mention: re.Match[str]) -> str:
        name, value = mention.groups()
        option = "--" + _SPELLED_OTHERWISE.get(name, name.replace("_", "-"))
        try:
            text = _with_value(option, ast.literal_eval(value)) if value else option
        except (ValueError, SyntaxError):
            return mention[0]
        return text if re.split("[ =]", text)[0] in options else mention[0]

    return re.sub(r"`([a-z_]+)(?:=([^`]+))?`", spelled, message)


def _with_value(option: str, value: Any) -> str:
    if isinstance(value, bool):
        return option if value else f"--no-{option[2:]}"
    if isinstance(value, dict):
        return " ".join(_with_value(option, f"{key}={item}") for key, item in value.items())
    if isinstance(value, list | tuple):
        return " ".join(_with_value(option, item) for item in value)
    return f"{option}{'=' if str(value).startswith('-') else ' '}{shlex.quote(str(value))}"
