"""What all endpoints share: the limits, the form of a request, and its refusal."""

import ipaddress
import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

from steepest.core.errors import did_you_mean

TOKEN_VARIABLE = "STEEPEST_TOKEN"
MAX_BODY_BYTES = 8 * 2**20
MAX_ROWS = 10_000  # Also the entries in a list of ids, and the recommendations in an answer.
MAX_EXPLAINED_ROWS = 100  # Each takes up to 320 predictions.
MAX_PARSED_CELLS = 5000  # Distinct values that need the reader, at about a millisecond each.
MAX_LIST_LENGTH = 1000
QUICK_ROWS = 8  # So many take a few milliseconds, for which other requests can wait.

Json = dict[str, Any]


class RequestError(Exception):
    """A refusal, with its status and its JSON. ``facts`` locate the mistake for a program."""

    def __init__(self, message: str, status: int = 422, **facts: object) -> None:
        super().__init__(message)
        self.status, self.content = status, {"error": message, **facts}

    @classmethod
    def in_row(cls, index: int, column: str | None, problem: object) -> "RequestError":
        """Rows count from 1, as in all messages."""
        place = f"Row {index + 1}" + ("" if column is None else f", column {column!r}")
        return cls(f"{place}: {problem}", row=index + 1, column=column)


class PendingAnswer(NamedTuple):
    """A request within the limits. Only a quick one may be computed on the event loop."""

    compute: Callable[[], Json]
    is_quick: bool


class Endpoint(Protocol):
    """A path that takes JSON by POST. ``example`` is a body that it answers."""

    path: str
    example: Json

    def accept(self, document: Any, query: Mapping[str, str]) -> PendingAnswer: ...


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        message = f"A request may have at most {limit:,} {what}. Split it into smaller ones."
        raise RequestError(message, 413, limit=limit)


def check_names(given: Mapping[str, Any], known: tuple[str, ...]) -> None:
    """A misspelt option must not pass for one that was obeyed."""
    for name in given:
        if name not in known:
            shown = name[:80]
            hint = did_you_mean(shown, known) if known else "Leave it out."
            raise RequestError(f"There is no option {shown!r} here. {hint}", option=shown)


def rows_and_options(document: Any, query: Mapping[str, str]) -> tuple[list[Json], Json]:
    """From one row, a list of rows, or ``{"rows": [...]}`` with options beside them."""
    options: Json = {name: _query_value(text) for name, text in query.items()}
    # A cell is never a list, so a column may be called "rows" too.
    if isinstance(document, dict) and isinstance(document.get("rows"), list):
        options |= document
        document = options.pop("rows")
    return check_rows(document if isinstance(document, list) else [document]), options


def check_rows(rows: list[Any]) -> list[Json]:
    check_limit(len(rows), MAX_ROWS, "rows")
    for index, row in enumerate(rows):
        if not isinstance(row, dict):
            raise RequestError.in_row(index, None, 'write it as an object: {"column": value}.')
    return rows


def _query_value(text: str) -> Any:
    """A name by itself, as in ``?explain``, is true."""
    if text.lower() in ("", "true", "false"):
        return text.lower() != "false"
    try:
        return float(text)
    except ValueError:
        return text


def check_scalar(value: object) -> None:
    """Raise ``ValueError`` for JSON that no cell can hold."""
    if isinstance(value, list | dict):
        raise ValueError("give one value, not a list or an object.")
    if isinstance(value, str) and not value.isascii():
        try:
            value.encode()
        except UnicodeError:
            raise ValueError("it holds half of a surrogate pair. Send valid Unicode.") from None
    if isinstance(value, float) and value - value != 0:
        raise ValueError(f"{json.dumps(value)} is no finite number. Send null for a missing one.")
