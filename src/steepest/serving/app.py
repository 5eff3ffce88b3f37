"""The Starlette application: its routes, who may call them, and where their work runs."""

import asyncio
import hmac
import json
import logging
import re
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import polars as pl
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from steepest.core.errors import SteepestError
from steepest.jobs.compile.warm_up import load_and_warm_up
from steepest.jobs.outputs import to_jsonable
from steepest.models.table_model import TableModel
from steepest.recommend import TwoStage
from steepest.serving.openapi import describe_service
from steepest.serving.protocol import (
    MAX_BODY_BYTES,
    TOKEN_VARIABLE,
    Endpoint,
    Json,
    PendingAnswer,
    RequestError,
    check_limit,
    is_loopback,
)
from steepest.serving.recommender_requests import ListEndpoint, RatingEndpoint
from steepest.serving.table_requests import TableEndpoint

_QUICK_BYTES = 16_384
_THREADS = 2  # Kernels spread over the cores anyway. With two, one long request blocks no other.
_MAX_SLOW_REQUESTS = 64  # Running or waiting, each with its body in memory.
_HOST_AND_PORT = re.compile(r"(?:\[([^]]*)\]|([^:]*))(?::[0-9]*)?")
_encode = json.JSONEncoder(allow_nan=False, separators=(",", ":")).encode
_logger = logging.getLogger("steepest.serving")


def build_app(model: Any, token: str) -> Starlette:
    """``model`` is a path or a model. An empty ``token`` admits only this machine."""
    model = load_and_warm_up(model)
    endpoints: list[Endpoint]
    if isinstance(model, TableModel):
        endpoints = [TableEndpoint(model)]
    else:
        recommender = model.model if isinstance(model, TwoStage) else model
        endpoints = [RatingEndpoint(recommender), ListEndpoint(recommender, model)]
    for endpoint in endpoints:
        _compute(endpoint.accept(endpoint.example, {}))
    dispatcher = _Dispatcher()
    documents = {
        "/health": {"status": "ready"},
        "/openapi.json": describe_service(endpoints, token),
    }
    routes = [Route(one.path, dispatcher.handler(one), methods=["POST"]) for one in endpoints]
    routes += [Route(path, _constant(content)) for path, content in documents.items()]

    async def no_route(_request: Request, error: Any) -> Response:
        choices = ", ".join(f"{min(route.methods or ())} {route.path}" for route in routes)
        content = {"error": f"{error.detail}. This service has {choices}."}
        return _json_response(content, error.status_code, error.headers)

    return Starlette(
        routes=routes,
        middleware=[Middleware(_AccessGuard, token)],
        exception_handlers={HTTPException: no_route},
    )


class _AccessGuard:
    """Refuses a caller by the headers alone, before any of the body is read."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token.encode(errors="surrogateescape")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        check = self._check_token if self._token else self._check_local
        refusal = check(scope) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send)

    def _check_token(self, scope: Scope) -> Response | None:
        scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
        is_right = hmac.compare_digest(given.strip(" ").encode("latin-1"), self._token)
        is_open = scope["path"].removeprefix(scope.get("root_path", "")) == "/health"
        if is_open or (is_right and scheme.lower() == "bearer"):
            return None
        content = {"error": "Send the service's token in the header: Authorization: Bearer TOKEN"}
        return _json_response(content, 401, {"www-authenticate": "Bearer"})

    def _check_local(self, scope: Scope) -> Response | None:
        """A web page can point its own name at 127.0.0.1 (DNS rebinding), but Host shows that.

        Any other client can forge Host, so the socket counts too: ``create_app`` never sees which
        address its server listens on. A Unix socket has no port.
        """
        host = _HOST_AND_PORT.fullmatch(Headers(scope=scope).get("host", ""))
        address, port = scope.get("server") or ("", None)
        if host and is_loopback(host[1] or host[2] or "") and (not port or is_loopback(address)):
            return None
        message = f"Without {TOKEN_VARIABLE}, only requests to localhost are answered."
        return _json_response({"error": message}, 403)


class _Dispatcher:
    """Quick requests run on the event loop, which saves them two hand-overs; others on threads."""

    def __init__(self) -> None:
        self._pool, self._n_slow = ThreadPoolExecutor(_THREADS, "steepest-request"), 0

    def handler(self, endpoint: Endpoint) -> Callable[[Request], Any]:
        async def respond(request: Request) -> Response:
            try:
                return await self._answer(endpoint, request)
            except RequestError as error:
                return _json_response(error.content, error.status)
            except SteepestError as error:
                return _json_response({"error": str(error)}, 422)
            except ClientDisconnect:
                return Response(status_code=400)
            except (Exception, pl.exceptions.PanicException) as error:
                # The message may quote the request, and the server would log it.
                place = traceback.extract_tb(error.__traceback__)[-1]
                _logger.error("%s at %s:%s", type(error).__name__, place.filename, place.lineno)
                return _json_response({"error": "The service failed on this request."}, 500)

        return respond

    async def _answer(self, endpoint: Endpoint, request: Request) -> Response:
        body = await _read_body(request)
        query = request.query_params if request.scope["query_string"] else {}
        if len(body) > _QUICK_BYTES:
            return await self._on_thread(lambda: _compute(endpoint.accept(_decode(body), query)))
        pending = endpoint.accept(_decode(body), query)
        if pending.is_quick:
            return _compute(pending)
        return await self._on_thread(lambda: _compute(pending))

    async def _on_thread(self, work: Callable[[], Response]) -> Response:
        if self._n_slow >= _MAX_SLOW_REQUESTS:
            content = {"error": "Too many large requests are waiting. Try again shortly."}
            return _json_response(content, 503, {"retry-after": "1"})
        self._n_slow += 1
        try:
            return await asyncio.wrap_future(self._pool.submit(work))
        finally:
            self._n_slow -= 1


async def _read_body(request: Request) -> bytearray:
    check_limit(int(request.headers.get("content-length", 0)), MAX_BODY_BYTES, "bytes")
    body = bytearray()
    async for chunk in request.stream():  # A chunked body declares no length.
        check_limit(len(body) + len(chunk), MAX_BODY_BYTES, "bytes")
        body += chunk
    return body


def _decode(body: bytearray) -> Any:
    try:
        return json.loads(body)
    except RecursionError:
        raise RequestError("The JSON is nested too deeply. Send flat rows.", 400) from None
    except ValueError as error:
        place = f" ({error})" if isinstance(error, json.JSONDecodeError) else ""
        raise RequestError(f"The body is not valid JSON{place}.", 400) from None


def _compute(pending: PendingAnswer) -> Response:
    with np.errstate(all="ignore"):  # An overflow in a wild row is nothing for the log.
        return _json_response(pending.compute())


def _json_response(
    content: Json, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    try:
        text = _encode(content)
    except ValueError:  # NaN and infinity become null. That pass is slow, and seldom needed.
        text = _encode(to_jsonable(content))
    return Response(text, status, headers, "application/json")


def _constant(content: Json) -> Callable[[Request], Any]:
    body = _json_response(content).body

    async def respond(_request: Request) -> Response:
        return Response(body, media_type="application/json")

    return respond
