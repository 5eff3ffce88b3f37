"""``steepest serve``."""

import contextlib
import json
import sys
from typing import Annotated

from steepest.cli import options as shared
from steepest.cli.console import print_out, progress
from steepest.cli.options import option


def command(
    model_file: shared.ModelFile,
    host: Annotated[
        str, option("ADDRESS", "Listen here; 0.0.0.0 is every address. Default: 127.0.0.1.")
    ] = "127.0.0.1",
    port: Annotated[int, option("N", "0 picks a free port. Default: 8000.")] = 8000,
    as_json: shared.Json = False,
) -> None:
    """Answer HTTP requests with a model from train, cluster, pca, detect or recommend fit.

    POST rows as JSON to /predict; /openapi.json describes the rest. If the environment variable
    STEEPEST_TOKEN is set, requests must carry it as a bearer token. Any address that other
    machines can reach needs it.

    \b
    Example:
      steepest serve penguins/model.steepest
      STEEPEST_TOKEN=$(cat token.txt) steepest serve movies --host 0.0.0.0 --port 8080
    """
    with contextlib.ExitStack() as starting:
        starting.enter_context(progress("Preparing the model"))
        from steepest.serving.run import serve

        def announce(url: str) -> None:
            starting.close()
            if as_json:
                # On one line, since its reader cannot wait for the end of the output.
                print(json.dumps({"job": "serve", "url": url, "port": int(url.split(":")[-1])}))
            else:
                print_out(f"Listening on {url}\nSee {url}/openapi.json. Ctrl-C stops it.")
            sys.stdout.flush()  # Whoever started us may be waiting for the address on a pipe.

        serve(model_file, host=host, port=port, on_ready=announce)
