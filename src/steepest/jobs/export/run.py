"""``export``: convert a model to ONNX, check the graph against it, and only then write it."""

import os
from pathlib import Path

import numpy as np

from steepest.core.errors import SteepestError, require_extra
from steepest.core.files import PathLike, atomic_write
from steepest.core.forks import fork_safe
from steepest.core.run_files import MODEL_FILE
from steepest.core.settings import default_settings
from steepest.jobs.export.result import ExportResult
from steepest.jobs.outputs import OutputFolder, check_output_file, input_path, json_text, run_name
from steepest.storage import load

_FILE_NAME = "model.onnx"


@fork_safe
@default_settings
def export(model: object, out: PathLike | None = None, *, force: bool = False) -> ExportResult:
    """Write a model as one ONNX graph, from raw columns to its answers.

    Nothing is written unless ONNX Runtime gives the model's own answers on made-up rows.

    Parameters
    ----------
    model : model, estimator or path
        A model from ``train``, ``cluster`` or ``pca``; a fitted table estimator, alone or in a
        ``Pipeline``; or the path of a saved one.
    out : path, default=None
        The file to write. By default, model.onnx in a new folder in ``runs/``.
    force : bool, default=False
        Whether to replace ``out`` if it exists. The model's own file is never replaced.
    """
    require_extra("onnx", "Export to ONNX", "onnx", "onnxruntime")
    from steepest.exporting.models import convert
    from steepest.exporting.rows import N_ROWS, made_up_rows
    from steepest.exporting.verification import largest_difference, tolerance_of

    path = input_path(model)
    if out is None:
        folder = OutputFolder(None, run_name(path, "export"))
    else:
        check_output_file(out, force, inputs=[path, os.path.join(path, MODEL_FILE)] if path else [])
        if Path(out).suffix.lower() != ".onnx":
            raise SteepestError(f"{out} is no name for an ONNX file. End `out` with .onnx.")
    model = model if path is None else load(path)
    conversion, profile = convert(model), getattr(model, "profile", None)
    graph = conversion.graph
    inputs = [port.describe(name) for name, port in graph.inputs.items()]
    outputs = [port.describe(name) for name, port in graph.outputs.items()]
    levels = {column.name: column.levels for column in conversion.schema if column.levels}
    facts = conversion.facts | {"inputs": inputs, "outputs": outputs, "levels": levels}
    content = graph.serialise({key: json_text(fact) for key, fact in facts.items()})
    typical = None if profile is None else profile.draw(N_ROWS, np.random.default_rng(0))
    difference = largest_difference(conversion, content, made_up_rows(conversion, typical))
    if out is None:
        with folder.writing() as staging:
            (staging / _FILE_NAME).write_bytes(content)
        out = folder.path / _FILE_NAME
    else:
        with atomic_write(out) as temporary:
            temporary.write_bytes(content)
    return ExportResult(
        out=Path(out),
        n_bytes=len(content),
        inputs=inputs,
        outputs=outputs,
        metadata=conversion.facts,
        rows_compared=N_ROWS,
        largest_difference=difference,
        tolerance=tolerance_of(conversion),
    )
