"""The service's description in OpenAPI 3.1, from the model's own columns."""

from collections.abc import Sequence
from typing import Any

import polars as pl

import steepest
from steepest.jobs.compile.warm_up import predict_options
from steepest.serving import protocol
from steepest.serving.protocol import MAX_ROWS, Endpoint, Json
from steepest.serving.recommender_requests import DEFAULT_LIST_LENGTH, ListEndpoint, RatingEndpoint
from steepest.serving.table_requests import TableEndpoint
from steepest.tables import Column

_STRING, _NUMBER, _INTEGER, _BOOLEAN = (
    {"type": name} for name in ("string", "number", "integer", "boolean")
)
_ID = {"type": ["integer", "string"]}
_FORMATS = {"date": "date", "datetime": "date-time-local", "utc": "date-time", "time": "time-local"}
_OPTIONS: dict[str, Json] = {
    "explain": _BOOLEAN
    | {"description": f"Add the reasons. For at most {protocol.MAX_EXPLAINED_ROWS} rows."},
    "interval": _NUMBER
    | {"description": "Add ranges that cover this share of rows."}
    | {"exclusiveMinimum": 0, "exclusiveMaximum": 1},
    "allow_drift": _BOOLEAN | {"description": "Answer even if most rows are far from training's."},
}
_REFUSALS = {
    "400": "The body is not JSON.",
    "413": f"The body has over {protocol.MAX_BODY_BYTES:,} bytes, or too many rows.",
    "422": "A row or an option is wrong, or most rows are unlike those of training.",
    "503": "Too many large requests are waiting.",
}


def describe_service(endpoints: Sequence[Endpoint], token: str) -> Json:
    note = _object({"code": _STRING, "columns": _array(_STRING), "message": _STRING})
    error = {
        "error": _STRING,
        "row": _INTEGER | {"description": "Counted from 1."},
        "column": {"type": ["string", "null"]},
        "option": _STRING,
        "limit": _INTEGER,
    }
    schemas = {"Warning": note, "Error": _object(error, ["error"])}
    access = {"401": "The token is wrong."} if token else {"403": "The host is not localhost."}
    refusals = {code: _json(_ref("Error"), text) for code, text in (_REFUSALS | access).items()}
    paths: Json = {}
    for endpoint in endpoints:
        options: Json = {}
        if isinstance(endpoint, ListEndpoint):
            key, body = "recommendations", _list_request(endpoint)
            schemas["Recommendation"] = _recommendation(endpoint)
        else:
            assert isinstance(endpoint, TableEndpoint | RatingEndpoint)
            schemas["Row"], schemas["Prediction"], options = _row_schemas(endpoint)
            key, rows = "predictions", _array(_ref("Row"), maxItems=MAX_ROWS)
            body = {"anyOf": [_ref("Row"), rows, _object({"rows": rows} | options, ["rows"])]}
        name = key.removesuffix("s").capitalize()
        answer = _object({key: _array(_ref(name)), "warnings": _array(_ref("Warning"))})
        operation = {
            "operationId": endpoint.path.lstrip("/"),
            "parameters": [{"name": x, "in": "query", "schema": options[x]} for x in options],
            "requestBody": _json(body, "JSON.", example=endpoint.example) | {"required": True},
            "responses": {"200": _json(answer, f"The {key}, in order."), **refusals},
        }
        paths[endpoint.path] = {"post": operation}
    ready = _json(_object({"status": {"const": "ready"}}), "The model is ready.")
    paths["/health"] = {
        "get": {"operationId": "health", "security": [], "responses": {"200": ready}}
    }
    bearer = {"token": {"type": "http", "scheme": "bearer"}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "steepest serve", "version": steepest.__version__},
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": bearer},
        "security": [{"token": []}] if token else [],
    }


def _row_schemas(endpoint: TableEndpoint | RatingEndpoint) -> tuple[Json, Json, Json]:
    """Those of a row, of its prediction, and of each option that the model takes."""
    if isinstance(endpoint, RatingEndpoint):
        return _object({"user": _ID, "item": _ID}), _object({"predicted": _NUMBER}), {}
    schema, options = endpoint.model.schema, predict_options(endpoint.model)
    plain, full = (endpoint.outputs([endpoint.example], given) for given in ({}, options))
    return (
        _object({column.name: _input(column) for column in schema}, schema.features),
        _object({column.name: _output(column.dtype) for column in full}, plain.columns),
        {name: _OPTIONS[name] for name in (*options, "allow_drift")},
    )


def _input(column: Column) -> Json:
    if column.unit == "%":
        return {"type": ["string", "number", "null"], "description": "A percentage, as in '12%'."}
    if column.holds_numbers:  # A column of whole numbers takes fractions too.
        unit = {"description": f"In {column.unit}."} if column.unit else {}
        return {"type": ["number", "null"], **unit}
    if column.holds == "boolean":
        return {"type": ["boolean", "null"]}
    text: Json = {"type": ["string", "null"]}
    if column.levels:
        remark = "Another level than these is answered, with a warning."
        return {"anyOf": [_STRING | {"enum": column.levels}, text], "description": remark}
    return text | ({"format": _FORMATS[column.holds]} if column.holds in _FORMATS else {})


def _output(dtype: pl.DataType) -> Json:
    kinds = {
        "integer": dtype.is_integer(),
        "number": dtype.is_float(),
        "boolean": dtype == pl.Boolean,
    }
    return {"type": [next(filter(kinds.get, kinds), "string"), "null"]}


def _list_request(endpoint: ListEndpoint) -> Json:
    required = ["item", "rating"] if endpoint.model.scale_.feedback == "ratings" else ["item"]
    event = _object({"user": _ID, "item": _ID, "rating": _NUMBER}, required)
    length = {"minimum": 1, "maximum": protocol.MAX_LIST_LENGTH, "default": DEFAULT_LIST_LENGTH}
    fields = dict.fromkeys(("users", "only", "exclude"), _array(_ID, maxItems=MAX_ROWS))
    fields |= {"n": _INTEGER | length, "history": _array(event, maxItems=MAX_ROWS)}
    fields["new_only"] = _BOOLEAN | {"default": False}
    remark = f"Give users, history or both. Users times n is at most {MAX_ROWS:,}."
    return _object(fields, []) | {"additionalProperties": False, "description": remark}


def _recommendation(endpoint: ListEndpoint) -> Json:
    always = {"user": _ID, "rank": _INTEGER, "item": _ID, "score": _NUMBER}
    always |= {"fallback": _BOOLEAN, "reason": _STRING}
    always |= {"repeat": _BOOLEAN} if endpoint.model._repeats else {}
    return _object(always | {"title": _STRING, "predicted": _NUMBER}, list(always))


def _object(properties: Json, required: list[str] | None = None) -> Json:
    required = list(properties) if required is None else required
    return {"type": "object", "properties": properties, "required": required}


def _array(items: Json, **limits: int) -> Json:
    return {"type": "array", "items": items, **limits}


def _ref(name: str) -> Json:
    return {"$ref": f"#/components/schemas/{name}"}


def _json(schema: Json, description: str, **more: Any) -> Json:
    return {"description": description, "content": {"application/json": {"schema": schema, **more}}}
