"""From format 3 to format 4, whose trivial model knows more than the mean."""

from typing import Any

from steepest.storage.records import Record, Upgrade


def _predictor(state: dict[str, Any]) -> None:
    trivial: dict[str, Any] = {"mean": state.get("trivial"), "constants": {}, "forecasts": None}
    state.update(trivial=Record("TrivialModel", trivial), costs=None)


UPGRADES = {"Predictor": Upgrade("Predictor", then=_predictor)}
