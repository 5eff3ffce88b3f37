import asyncio
import threading

import pytest

import steepest
from steepest.linear import Ridge
from steepest.recommend import CollaborativeFilter
from steepest.serving.protocol import MAX_BODY_BYTES


def test_a_token_guards_all_but_health_before_the_body_is_read(client_for, cost_model, rows):
    client = client_for(cost_model, token="secret\n")
    for wrong in ("", "Bearer", "Bearer secre", "Bearer secrets", "Basic secret", "Bearer é"):
        reply = client("/predict", rows, {"authorization": wrong})
        assert (reply.status, reply.chunks_read) == (401, 0)
    assert client("/openapi.json").status == client("/other").status == 401
    assert client("/health").json == {"status": "ready"}
    headers = {"authorization": "bearer secret", "host": "models.example"}
    assert client("/predict", rows, headers).status == 200
    assert client("/openapi.json", None, headers).json["security"] == [{"token": []}]


def test_without_a_token_only_this_machine_is_answered(costs, rows):
    for host in ("localhost", "LOCALHOST:1", "127.0.0.1:8000", "[::1]:8000"):
        assert costs("/health", None, {"host": host}).status == 200
    for host in ("", "site.example", "localhost.site.example", "127.0.0.1.example:80", "[::1].a"):
        reply = costs("/predict", rows, {"host": host})
        assert (reply.status, reply.chunks_read) == (403, 0)
    assert costs("/predict", rows, server=("192.0.2.1", 8000)).status == 403
    assert costs("/predict", rows, server=("model.sock", None)).status == 200


def test_a_large_body_is_refused_as_soon_as_that_is_known(costs):
    reply = costs("/predict", b"[]", {"content-length": str(MAX_BODY_BYTES + 1)})
    assert (reply.status, reply.chunks_read, reply.json["limit"]) == (413, 0, MAX_BODY_BYTES)
    reply = costs("/predict", (b" " * (MAX_BODY_BYTES // 4),) * 20)
    assert (reply.status, reply.chunks_read) == (413, 5)
    assert costs("/predict", (b"[", b" " * (MAX_BODY_BYTES - 2), b"]")).status == 200


def test_what_is_no_row_is_refused(costs):
    for body in (b"", b"{", b"\xff{}", b"[" * 10_000, b'{"a":' * 100_000, b"1" * 5000):
        assert costs("/predict", body).status == 400
    for body in (b"null", b'"penguins.csv"', b"[[1, 2]]", b'{"rows": [1]}'):
        assert costs("/predict", body).json["row"] == 1
    assert costs("/predict").status == 405
    assert "POST /predict" in costs("/docs").json["error"]


def test_a_failure_logs_its_type_and_place_but_not_its_message(
    costs, cost_model, rows, monkeypatch, caplog
):
    def fail(frame, **options):
        raise KeyError(frame["shop"][0])

    monkeypatch.setattr(cost_model, "predict_table", fail)
    status, content, _ = costs("/predict", rows[0] | {"shop": "confidential"})
    assert status == 500 and "confidential" not in f"{content}{caplog.text}"
    assert f"KeyError at {__file__}:" in caplog.text


def test_slow_requests_wait_in_a_bounded_queue_and_hold_up_no_others(
    costs, cost_model, rows, monkeypatch
):
    release, predict_table = threading.Event(), cost_model.predict_table

    def held(frame, **options):
        is_plain = frame.height == 1 and frame["size"][0] < 1e6 and not options
        assert is_plain or release.wait(10)
        return predict_table(frame, **options)

    async def overload():
        slow = [("/predict", rows), ("/predict?explain", rows[0]), ("/predict", rows * 10)]
        slow.append(("/predict", rows[0] | {"size": 1e9}))
        tasks = [asyncio.create_task(costs.send(*request)) for request in slow]
        await asyncio.sleep(0)
        others = [("/predict", rows), ("/predict", rows[0]), ("/health",)]
        statuses = [(await costs.send(*request)).status for request in others]
        release.set()
        return statuses, [(await task).status for task in tasks]

    monkeypatch.setattr(cost_model, "predict_table", held)
    monkeypatch.setattr("steepest.serving.app._MAX_SLOW_REQUESTS", 4)
    assert asyncio.run(overload()) == ([503, 200, 200], [200] * 4)
    assert costs("/predict", rows).status == 200


def test_other_models_are_refused_with_a_remedy(client_for):
    with pytest.raises(steepest.SteepestError, match="from train, cluster, pca, detect or recom"):
        client_for(Ridge())
    with pytest.raises(steepest.SteepestError, match="Fit it"):
        client_for(CollaborativeFilter())
