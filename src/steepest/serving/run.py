"""``serve``: bind an address, make the application, and run it on Uvicorn until told to stop."""

import contextlib
import errno
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from steepest.core.errors import SteepestError, require_extra
from steepest.serving.protocol import TOKEN_VARIABLE, is_loopback

if TYPE_CHECKING:
    from starlette.applications import Starlette

_SHUTDOWN_SECONDS = 30  # A client that stalls halfway through a request must not keep us running.


def create_app(model: Any) -> "Starlette":
    """The ASGI application of ``serve``, compiled and ready, for a server with several workers.

    If the environment variable ``STEEPEST_TOKEN`` is set, requests must carry it. If not, only
    those that arrive on a loopback address are answered.

    Parameters
    ----------
    model : model or path
        A model from ``train``, ``cluster``, ``pca``, ``detect`` or ``recommend fit``, or the path
        of a saved one.
    """
    require_extra("serve", "Serving a model", "starlette")
    from steepest.serving.app import build_app

    return build_app(model, _token())


def serve(
    model: Any,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    on_ready: Callable[[str], object] | None = None,
) -> None:
    """Answer HTTP requests with a model, until SIGTERM or Ctrl-C: ``steepest serve``.

    Parameters
    ----------
    model : model or path
        A model from ``train``, ``cluster``, ``pca``, ``detect`` or ``recommend fit``, or the path
        of a saved one.
    host : str, default="127.0.0.1"
        The address to listen on. Any but a loopback one needs the environment variable
        ``STEEPEST_TOKEN``, which requests must then carry as a bearer token.
    port : int, default=8000
        0 picks a free one.
    on_ready : callable, default=None
        Called with the service's URL once it takes requests. By default, the URL is printed.
    """
    require_extra("serve", "Serving a model", "starlette", "uvicorn")
    import uvicorn

    # Binding comes first, so that a port in use is reported before any compiling.
    with _bind(host, port) as listener:
        config = uvicorn.Config(
            create_app(model),
            ws="none",
            lifespan="off",
            proxy_headers=False,
            server_header=False,
            access_log=False,
            log_config=None,
            log_level="critical",  # Its errors may quote a request.
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        config.load()
        server = uvicorn.Server(config)
        with _address_errors(host, port):
            listener.listen(config.backlog)
        address, port = listener.getsockname()[:2]
        url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        with _on_sigterm(server.handle_exit):
            if on_ready:
                on_ready(url)
            else:
                print(f"Listening on {url}", flush=True)
            server.run([listener])


def _token() -> str:
    return os.environ.get(TOKEN_VARIABLE, "").strip()  # A secret's file often ends in a newline.


def _bind(host: str, port: int) -> socket.socket:
    if type(port) is not int or not 0 <= port <= 65535:
        raise SteepestError(f"`port` is a whole number from 0 to 65535; got {port!r}.")
    with _address_errors(host, port):
        # IPv4 first: most clients take "localhost" for 127.0.0.1.
        family, kind, protocol, _, address = min(
            socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        )
        if not (is_loopback(str(address[0])) or _token()):
            raise SteepestError(
                f"Other machines could reach {host!r}. Set the environment variable "
                f"{TOKEN_VARIABLE} to a secret that requests must carry, or leave out `host`."
            )
        listener = socket.socket(family, kind, protocol)
        try:
            # A restart need not wait for old connections. On Windows this would share the port.
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
            listener.bind(address)
        except OSError:
            listener.close()
            raise
    return listener


@contextlib.contextmanager
def _address_errors(host: str, port: int) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError) as error:
        is_port = getattr(error, "errno", None) in (errno.EADDRINUSE, errno.EACCES)
        remedy = "another `port`; 0 picks a free one" if is_port else "a `host` of this machine"
        cause = getattr(error, "strerror", "that is no address")
        raise SteepestError(
            f"Cannot listen on {host!r}, port {port}: {cause}. Give {remedy}."
        ) from None


@contextlib.contextmanager
def _on_sigterm(handler: Callable[[int, Any], None]) -> Iterator[None]:
    """Uvicorn raises the signal again after its shutdown, which by default kills the process."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, handler))
        yield
