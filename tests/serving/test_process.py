import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import time

import pytest

import steepest
from steepest.cli.main import main

pytest.importorskip("starlette")
pytest.importorskip("uvicorn")

# The command, but it tells of each kernel that is compiled or loaded once it has listened.
WATCHED = """
import socket, sys
from numba.core import event
from steepest.cli.main import main

class Tell(event.Listener):
    def on_start(self, _): print("a request waited for the compiler", file=sys.stderr)
    def on_end(self, _): pass

def listen(*arguments, listen=socket.socket.listen):
    event.register("numba:compiler_lock", Tell())
    listen(*arguments)

socket.socket.listen = listen
main()
"""


@pytest.mark.skipif(os.name != "posix", reason="needs SIGTERM")
def test_the_command_serves_in_silence_and_finishes_its_requests(policies, rows, tmp_path):
    options = {"model": "boosting", "params": {"n_estimators": 20}, "time": False}
    model = steepest.train(policies, "cost", diagnose=False, **options).model
    steepest.save(model, path := tmp_path / "model.steepest")
    process = subprocess.Popen(
        [sys.executable, "-c", WATCHED, "serve", path, "--port", "0", "--json"],
        env=os.environ | {"STEEPEST_TOKEN": "secret"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    try:
        address = json.loads(process.stdout.readline())
        assert address["url"] == f"http://127.0.0.1:{address['port']}"
        connection = http.client.HTTPConnection("127.0.0.1", address["port"], timeout=30)
        token = {"Authorization": "Bearer secret"}

        def status(target, body, headers=token):
            connection.request("POST", target, json.dumps(body), headers)
            (response := connection.getresponse()).read()
            return response.status

        assert status("/predict", rows, {}) == 401
        assert status("/predict", rows[0] | {"size": "large"}) == 422
        assert status("/predict", rows[0] | {"size": 1e29, "shop": "west", "day": None}) == 200
        assert status("/predict?explain=true&interval=0.9", rows[:3]) == 200
        assert status("/predict", rows * 100) == 200

        # "100 Continue" shows that the request is in flight, and a closed port that SIGTERM came.
        body = json.dumps(rows).encode()
        headers = token | {"Content-Length": len(body), "Expect": "100-continue"}
        connection.request("POST", "/predict", headers=headers)
        assert connection.sock.recv(100).startswith(b"HTTP/1.1 100")
        process.send_signal(signal.SIGTERM)
        with pytest.raises(ConnectionError):
            for _ in range(1000):
                socket.create_connection(("127.0.0.1", address["port"])).close()
                time.sleep(0.02)
        connection.send(body)
        assert len(json.load(connection.getresponse())["predictions"]) == len(rows)
        assert (*process.communicate(timeout=30), process.returncode) == ("", "", 0)
    finally:
        process.kill()
        process.communicate()


def test_an_address_that_will_not_do_is_refused_before_the_model_is_read(monkeypatch, capsys):
    monkeypatch.setenv("STEEPEST_TOKEN", " ")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for option, remedy in {
            f"--port={taken.getsockname()[1]}": "Give another --port",
            "--port=65536": "--port is a whole number",
            "--host=a..b": "Give a --host of this machine",
            "--host=0.0.0.0": "Set the environment variable STEEPEST_TOKEN",
        }.items():
            with pytest.raises(SystemExit, match="2"):
                main(["serve", "absent.steepest", option])
            assert remedy in capsys.readouterr().err


def test_without_the_extra_the_names_load_and_say_what_to_install():
    script = """
import sys
sys.modules.update(starlette=None, uvicorn=None)
from steepest.serving import *
for function in (serve, create_app):
    try:
        function("model.steepest")
    except ImportError as error:
        print(error)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.count("pip install '.[serve]'") == 2, done.stderr
