import json

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import steepest
from steepest.serving import protocol, table_requests

pytestmark = pytest.mark.filterwarnings("error")  # A warning would put a request in the log.


def assert_same(reply, model, rows, **options):
    assert reply.status == 200, reply.json
    expected = steepest.predict(model, rows, **options)[:, len(rows[0]) :]
    assert_frame_equal(pl.DataFrame(reply.json["predictions"], expected.schema), expected)
    assert list(reply.json["predictions"][0]) == expected.columns


def test_each_form_of_request_gets_what_predict_gives(costs, cost_model, rows):
    assert_same(costs("/predict", rows[0]), cost_model, rows[:1])
    assert_same(costs("/predict", rows), cost_model, rows)
    options = {"explain": True, "interval": 0.8}
    assert_same(costs("/predict?explain=true&interval=0.8", rows), cost_model, rows, **options)
    assert_same(costs("/predict", {"rows": rows, **options}), cost_model, rows, **options)
    assert_same(costs("/predict", rows[0] | {"extra": {"a": []}}), cost_model, rows[:1])
    assert costs("/predict", []).json == {"predictions": [], "warnings": []}


@pytest.mark.parametrize(
    "fit",
    [
        lambda table: steepest.train(table, "species", model="tree", diagnose=False),
        lambda table: steepest.find_clusters(table, 3),
        steepest.find_components,
        steepest.find_anomalies,
    ],
    ids=["train", "cluster", "pca", "detect"],
)
def test_every_table_model_is_served_and_described(client_for, examples, fit):
    table = steepest.read_table(examples / "penguins.csv")
    model = fit(table).model
    client, rows = client_for(model), table[::3].to_dicts()
    reply = client("/predict", rows)
    assert_same(reply, model, rows)
    described = client("/openapi.json").json["components"]["schemas"]
    assert described["Row"]["required"] == model.schema.names
    assert described["Prediction"]["required"] == list(reply.json["predictions"][0])
    refusal = client("/predict?interval=0.9", rows)
    assert refusal.status == 422 and "`interval`" in refusal.json["error"]
    assert "row" not in refusal.json


def test_the_description_has_types_levels_limits_and_an_example_that_works(costs):
    described = costs("/openapi.json").json
    operation, schemas = described["paths"]["/predict"]["post"], described["components"]["schemas"]
    inputs, body = schemas["Row"]["properties"], operation["requestBody"]["content"]
    assert inputs["size"]["type"] == ["number", "null"] and inputs["day"]["format"] == "date"
    assert sorted(inputs["shop"]["anyOf"][0]["enum"]) == ["7", "north", "south"]
    assert body["application/json"]["schema"]["anyOf"][1]["maxItems"] == protocol.MAX_ROWS
    assert [one["name"] for one in operation["parameters"]] == [
        "explain",
        "interval",
        "allow_drift",
    ]
    reply = costs("/predict?explain&interval=0.9", body["application/json"]["example"])
    assert list(reply.json["predictions"][0]) == list(schemas["Prediction"]["properties"])


def test_no_row_changes_how_another_is_read(costs, rows):
    """In a table, the day-first dates would turn 2 January into 1 February, and so on."""
    changes = [
        {"day": "01/02/2024", "size": "1.234", "share": 0.3, "shop": 7},
        {"day": "25/02/2024", "size": "2345,5", "share": 30, "shop": "NORTH"},
        {"day": "26/02/2024", "size": "3456,25", "share": 40, "urgent": "no"},
        {"day": "2024-03-01", "size": 1234.567, "share": "0.5%", "at": "2024-02-01T10:00:00+02:00"},
        {"day": "27/02/2024", "size": None, "share": 20, "at": "2024-02-01 10:00"},
    ]
    changed = [row | change for row, change in zip(rows, changes, strict=False)]
    alone = [costs("/predict", row).json["predictions"][0] for row in changed]
    for others in ([], rows):
        together = costs("/predict", changed + others).json["predictions"]
        assert together[:5] == [pytest.approx(one, rel=1e-6) for one in alone]
    plain = rows[0] | {"day": "2024-01-02", "size": 1.234, "share": "30%", "shop": "7"}
    assert costs("/predict", plain).json["predictions"] == alone[:1]


@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [
        ("size", ..., "absent"),
        ("size", "large", "cannot be read"),
        ("size", True, "no number"),
        ("size", [1], "one value"),
        ("shop", {"name": "north"}, "one value"),
        ("shop", "\ud800", "surrogate"),
        ("size", float("inf"), "Infinity"),
        ("size", float("nan"), "null"),
        ("size", "inf", "cannot be read"),
        ("size", -1e300, "too large"),
        ("size", "1e300", "too large"),
        ("size", 10**400, "too large"),
        ("share", 5000, "two ways"),
        ("urgent", "perhaps", "true or false"),
        ("day", "2024-02-31", "2024-01-31"),
        ("years", -1, "negative"),
    ],
    ids=lambda value: ascii(value)[:12],
)
def test_a_bad_cell_is_named_by_row_and_column(costs, rows, column, value, cause):
    rows[22][column] = value
    if value is ...:
        del rows[22][column]
    for body, row in ((rows, 23), (rows[22], 1)):
        status, content, _ = costs("/predict", body)
        assert (status, content["row"], content["column"]) == (422, row, column)
        assert content["error"].startswith(f"Row {row}, column {column!r}")
        assert cause in content["error"]


@pytest.mark.parametrize(
    ("query", "beside", "named"),
    [
        ("?explian=true", {}, "Did you mean 'explain'"),
        ("", {"intervals": 0.9}, "Did you mean 'interval'"),
        ("?explain=maybe", {}, "`explain`"),
        ("", {"allow_drift": "false"}, "`allow_drift`"),
        ("?interval=wide", {}, "`interval`"),
        ("?interval=90", {}, "between 0 and 1"),
        ("?interval=nan", {}, "between 0 and 1"),
    ],
)
def test_a_bad_option_is_named(costs, rows, query, beside, named):
    status, content, _ = costs(f"/predict{query}", {"rows": rows, **beside})
    assert status == 422 and named in content["error"] and "row" not in content


def test_an_option_beside_one_rows_cells_is_obeyed(costs, rows):
    assert "main_reasons" in costs("/predict", rows[0] | {"explain": True})[1]["predictions"][0]


def test_rows_far_from_training_are_refused_unless_allowed(costs, rows):
    in_cents = [row | {"size": 100 * row["size"]} for row in rows]
    status, content, _ = costs("/predict", in_cents)
    assert status == 422 and "allow_drift=true" in content["error"]
    for reply in (costs("/predict?allow_drift=true", in_cents), costs("/predict", in_cents[0])):
        assert reply.status == 200
        assert [one["columns"] for one in reply.json["warnings"]] == [["size"]]
    assert costs("/predict", rows).json["warnings"] == []


def test_the_readers_warnings_and_missing_answers_come_back(costs, rows):
    reply = costs("/predict", rows[0] | {"shop": "west", "at": "2024-02-01 10:00", "years": None})
    assert {"shop", "at"} <= {one["columns"][0] for one in reply.json["warnings"]}
    assert reply.json["predictions"] == [{"predicted_cost": None}]


def test_counts_have_limits(costs, rows, monkeypatch):
    assert costs("/predict", [{}] * (protocol.MAX_ROWS + 1)).status == 413
    many = rows[:1] * (protocol.MAX_EXPLAINED_ROWS + 1)
    assert (costs("/predict", many).status, costs("/predict?explain", many).status) == (200, 413)
    monkeypatch.setattr(table_requests, "MAX_PARSED_CELLS", 10)
    assert (costs("/predict", many).status, costs("/predict", rows).status) == (200, 413)


SCALARS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text(),
    st.text("0123456789-+$(/.,:eT %kZ)"),
    st.datetimes().map(lambda value: value.isoformat()),
)
COLUMNS = st.sampled_from(["size", "share", "shop", "urgent", "day", "at", "years", "rows"])


@settings(max_examples=100)
@given(st.dictionaries(COLUMNS, SCALARS | st.lists(SCALARS, max_size=2), max_size=2), st.booleans())
def test_any_value_is_answered_or_refused(costs, policies, change, in_batch):
    rows = policies[:14].to_dicts()
    rows[0] |= change
    status, content, _ = costs("/predict?allow_drift", rows if in_batch else rows[0])
    assert status == 200 or (status == 422 and "error" in content), json.dumps(content)


def test_a_detector_takes_a_constant_column_or_does_without(client_for, examples):
    table = steepest.read_table(examples / "penguins.csv")
    model = steepest.find_anomalies(table.with_columns(errors=0, on=True, site=pl.lit("A"))).model
    row = table.row(0, named=True)
    reply = client_for(model)("/predict", [row, row | {"errors": 0}, row | {"errors": 2}])
    assert [one["flagged"] for one in reply.json["predictions"]] == [0, 0, 1]
