"""``steepest serve`` against a pickled scikit-learn and LightGBM pipeline on the same framework.

Each server is a process of its own, and gets one row in each request, over loopback. As a program,
this module is the peer's server: ``python -m benchmarks.suites.serve PICKLE``.
"""

import asyncio
import contextlib
import functools
import itertools
import json
import os
import pickle
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OrdinalEncoder

import steepest
from benchmarks.harness import OURS, Row, duration
from benchmarks.public_tables import SHARED, Problem

PEER = "LightGBM"
TABLES = ("bank", "california", "adult")
CONNECTIONS = 8  # Enough that a server never waits for the client.
ROUNDS, SECONDS = 3, 2.0
MEMORY_REQUESTS = 100_000
_folder = tempfile.TemporaryDirectory()


def _fit_peer(problem: Problem) -> Pipeline:
    from lightgbm import LGBMClassifier, LGBMRegressor

    codes = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    prepare = make_column_transformer(
        (codes, make_column_selector(dtype_exclude="number")), remainder="passthrough"
    )
    # One thread is its fastest for one row, and leaves no spinning threads beside the client.
    learner = (LGBMRegressor if problem.is_regression else LGBMClassifier)(n_jobs=1, verbose=-1)
    learn = problem.learn
    return make_pipeline(prepare, learner).fit(
        learn.drop(columns=problem.target), learn[problem.target]
    )


def _serve_peer(path: str) -> None:
    """With Uvicorn's fastest settings, as ours has, and with no checks on the rows."""
    import uvicorn
    from starlette.applications import Starlette
    from starlette.responses import JSONResponse
    from starlette.routing import Route

    model = pickle.loads(Path(path).read_bytes())
    predict = getattr(model, "predict_proba", model.predict)

    async def respond(request):
        row = await request.json()
        frame = pd.DataFrame([{name: np.nan if x is None else x for name, x in row.items()}])
        return JSONResponse({"predictions": predict(frame).tolist()})

    app = Starlette(routes=[Route("/predict", respond, methods=["POST"])])
    config = uvicorn.Config(
        app, access_log=False, log_level="error", proxy_headers=False, server_header=False
    )
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    uvicorn.Server(config).run([listener])


@functools.cache
def _prepared(table: str) -> tuple[dict[str, list[str]], list[bytes], dict[str, str]]:
    """Each server's arguments, a request for each held-out row, and each model's error on those."""
    problem = SHARED[table](0)
    models = {OURS: steepest.train(problem.learn, problem.target).model, PEER: _fit_peer(problem)}
    ours, theirs = (Path(_folder.name, table + suffix) for suffix in (".steepest", ".pickle"))
    steepest.save(models[OURS], ours)
    theirs.write_bytes(pickle.dumps(models[PEER]))
    rows, truth = problem.score.drop(columns=problem.target), problem.score[problem.target]
    quality = {
        name: f"RMSE {root_mean_squared_error(truth, model.predict(rows)):.5g}"
        if problem.is_regression
        else f"log loss {log_loss(truth, model.predict_proba(rows)):.4f}"
        for name, model in models.items()
    }
    head = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s"
    bodies = [json.dumps(row).encode() for row in json.loads(rows.to_json(orient="records"))]
    commands = {OURS: ["steepest", "serve", str(ours), "--port=0"], PEER: [__name__, str(theirs)]}
    return commands, [head % (len(body), body) for body in bodies], quality


@contextlib.contextmanager
def _server(arguments: list[str]) -> Iterator[tuple[int, psutil.Process]]:
    """Its port and its process."""
    command, environment = [sys.executable, "-m", *arguments], os.environ | {"STEEPEST_TOKEN": ""}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        try:
            port = re.search(rb"127\.0\.0\.1:(\d+)", process.stdout.readline())[1]
            yield int(port), psutil.Process(process.pid)
        finally:
            process.terminate()


def _load(port: int, requests: Iterator[bytes], connections: int) -> list[float]:
    """Send all ``requests`` on sockets that are kept alive, and return the time of each."""
    seconds = []

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for request in requests:
            start = time.perf_counter()
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            seconds.append(time.perf_counter() - start)
            assert head.startswith(b"HTTP/1.1 200"), body
        writer.close()

    async def all_clients() -> None:
        await asyncio.gather(*(client() for _ in range(connections)))

    asyncio.run(all_clients())
    return seconds


def _for_seconds(requests: Iterator[bytes], seconds: float) -> Iterator[bytes]:
    end = time.perf_counter() + seconds
    return itertools.takewhile(lambda _: time.perf_counter() < end, requests)


def speed(table: str) -> Iterator[Row]:
    """Latency is that of one connection, so it has no time in a queue."""
    commands, requests, quality = _prepared(table)
    rates, latencies = ({name: [] for name in commands} for _ in range(2))
    with contextlib.ExitStack() as stack:
        ports = {name: stack.enter_context(_server(commands[name]))[0] for name in commands}
        streams = {name: itertools.cycle(requests) for name in commands}
        for port in ports.values():
            _load(port, iter(requests[:20]), 1)
        for _, (name, port) in itertools.product(range(ROUNDS), ports.items()):
            start = time.perf_counter()
            answered = _load(port, _for_seconds(streams[name], SECONDS), CONNECTIONS)
            rates[name].append(len(answered) / (time.perf_counter() - start))
            latencies[name] += _load(port, _for_seconds(streams[name], SECONDS), 1)
    rate = {name: statistics.median(rates[name]) for name in rates}
    yield {
        "Table": table,
        **{f"{name}, requests a second": f"{rate[name]:,.0f} ({quality[name]})" for name in rate},
        "Ratio": f"{rate[OURS] / rate[PEER]:.2f}x",
        **{
            f"{name}, p50; p99": "; ".join(map(duration, np.quantile(seconds, [0.5, 0.99])))
            for name, seconds in latencies.items()
        },
    }


def memory(table: str) -> Iterator[Row]:
    commands, requests, _ = _prepared(table)
    row, stream = {"Resident memory after requests": table}, itertools.cycle(requests)
    with _server(commands[OURS]) as (port, process):
        for start, stop in itertools.pairwise((0, 1000, 10_000, 50_000, MEMORY_REQUESTS)):
            _load(port, itertools.islice(stream, stop - start), CONNECTIONS)
            row[f"{stop:,}"] = f"{process.memory_info().rss / 1e6:.1f} MB"
    yield row


CASES = {
    **{f"speed-{table}": functools.partial(speed, table) for table in TABLES},
    "memory": functools.partial(memory, TABLES[0]),
}

if __name__ == "__main__":
    _serve_peer(sys.argv[1])
