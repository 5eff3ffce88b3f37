"""Errors name a Python argument in backticks. On the command line, its option stands there."""

import ast
import re
import shlex
from collections.abc import Collection

# The arguments whose option is not their name with hyphens for underscores.
_OPTION_NAMES = {
    "base": "--from",
    "env_options": "--env-option",
    "false_alarm_rate": "--false-alarms",
    "header": "--header-row",
    "params": "--set",
    "ratios": "--ratio",
    "types": "--type",
}
# The options that take a list as one value. Any other is repeated for each item.
_SEPARATORS = {"--cost": ":", "--names": ","}
# A user's own text is always in quotes. It is matched too, so that backticks in it are passed over.
_MENTION = re.compile(r"""`([a-z_]+)(?:=([^`]+))?`|(?<!\w)(?:'[^']*'|"[^"]*")(?!\w)""")


def with_options(message: str, options: Collection[str]) -> str:
    """``message`` with `task="regression"` as --task regression, if that is among ``options``."""

    def translate(mention: re.Match[str]) -> str:
        name, literal = mention.groups()
        if name is None:
            return mention[0]
        option = _OPTION_NAMES.get(name, "--" + name.replace("_", "-"))
        try:
            uses = _spell(option, ast.literal_eval(literal)) if literal else [option]
        except (ValueError, TypeError, SyntaxError):
            return mention[0]
        is_option = bool(uses) and re.split("[ =]", uses[0])[0] in options
        return " ".join(uses) if is_option else mention[0]

    return _MENTION.sub(translate, message)


def _spell(option: str, value: object, prefix: str = "") -> list[str]:
    """``option`` with ``value``, as often as it must be given. ``prefix`` is a dict's ``KEY=``."""
    if isinstance(value, bool) and not prefix:
        negated = "--no-header" if option == "--header-row" else f"--no-{option[2:]}"
        return [option if value else negated]
    if isinstance(value, dict):
        return [use for key, item in value.items() for use in _spell(option, item, f"{key}=")]
    if isinstance(value, list | tuple) and option in _SEPARATORS:
        value = _SEPARATORS[option].join(map(str, value))
    if isinstance(value, list | tuple) and option != "--set":  # A parameter's value stays whole.
        return [use for item in value for use in _spell(option, item, prefix)]
    text = f"{prefix}{value}"
    return [f"{option}{'=' if text.startswith('-') else ' '}{shlex.quote(text)}"]
