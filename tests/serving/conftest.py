import asyncio
import json
from datetime import UTC, date, datetime, timedelta
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pytest

import steepest


class Reply(NamedTuple):
    status: int
    json: Any
    chunks_read: int


def _refuse_constant(name):
    raise AssertionError(f"{name} is not JSON")


class Client:
    """Calls an ASGI application in this process."""

    def __init__(self, app):
        self.app = app

    async def send(self, target, body=None, headers=(), server=("127.0.0.1", 8000)):
        """``body`` is bytes, a tuple of chunks, or what to send as JSON. Without one, a GET."""
        if not isinstance(body, bytes | tuple | None):
            body = json.dumps(body).encode()
        chunks = list(body) if isinstance(body, tuple) else [body or b""]
        n_chunks, sent = len(chunks), []
        path, _, query = target.partition("?")
        headers = {"host": "localhost:8000"} | dict(headers)
        scope = {
            "type": "http",
            "method": "GET" if body is None else "POST",
            "scheme": "http",
            "path": path,
            "query_string": query.encode(),
            "headers": [(name.encode(), value.encode()) for name, value in headers.items()],
            "server": server,
        }

        async def receive():
            return {"type": "http.request", "body": chunks.pop(0), "more_body": bool(chunks)}

        async def record(message):
            sent.append(message)

        await self.app(scope, receive, record)
        content = json.loads(sent[1]["body"], parse_constant=_refuse_constant)
        return Reply(sent[0]["status"], content, n_chunks - len(chunks))

    def __call__(self, *arguments, **options):
        return asyncio.run(self.send(*arguments, **options))


@pytest.fixture(scope="session")
def client_for():
    pytest.importorskip("starlette")
    from steepest.serving import create_app

    def make(model, token=""):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("STEEPEST_TOKEN", token)
            return Client(create_app(model))

    return make


@pytest.fixture(scope="session")
def policies():
    """A column of each type, all of which bear on ``cost``."""
    rng, n_rows = np.random.default_rng(0), 300
    size, share = rng.uniform(500, 5000, n_rows).round(2), rng.integers(1, 60, n_rows)
    shop, urgent, days = (
        rng.integers(3, size=n_rows),
        rng.random(n_rows) < 0.5,
        rng.permutation(300),
    )
    years = rng.uniform(0.5, 2, n_rows).round(2)
    rate = size / 100 + share + 10 * shop + 5 * urgent + days / 10 + rng.normal(size=n_rows)
    noon = datetime(2024, 1, 1, 12, tzinfo=UTC)
    return pl.DataFrame(
        {
            "size": size,
            "share": [f"{value}%" for value in share],
            "shop": np.array(["north", "7", "south"])[shop],
            "urgent": urgent,
            "day": [f"{date(2024, 1, 1) + timedelta(int(day)):%m/%d/%Y}" for day in days],
            "at": [
                (noon + timedelta(hours=7 * int(at))).isoformat() for at in rng.permutation(300)
            ],
            "years": years,
            "cost": rate * years,
        }
    )


@pytest.fixture(scope="session")
def cost_model(policies):
    options = {"model": "linear", "time": False, "diagnose": False}
    return steepest.train(policies, "cost", exposure="years", **options).model


@pytest.fixture(scope="session")
def costs(client_for, cost_model):
    return client_for(cost_model)


@pytest.fixture
def rows(policies):
    return policies.drop("cost")[:40].to_dicts()
