"""Peak memory of whole commands on a table four times the size of their cap (Linux)."""

import atexit
import functools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import Row

CAP = "1GB"
FILES, ROWS_PER_FILE, FEATURES = 40, 250_000, 49


@functools.cache
def folder() -> Path:
    """Holds table/: 10 million rows of 50 floats, as 40 links to one 100 MB Parquet file."""
    path = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, path)
    rng = np.random.default_rng(0)
    group, y, columns = rng.integers(0, 5, ROWS_PER_FILE), rng.normal(size=ROWS_PER_FILE), {}
    for j in range(FEATURES):
        columns[f"x{j}"] = x = rng.normal(size=5)[group] + 2 * rng.random(ROWS_PER_FILE)
        y += rng.normal() * x
    pl.DataFrame(columns | {"y": y}).write_parquet(path / "rows", compression="uncompressed")
    (path / "table").mkdir()
    for number in range(FILES):
        (path / "table" / f"{number:02}.parquet").hardlink_to(path / "rows")
    return path


def run_command(title: str, out: str, *arguments: object) -> list[Row]:
    """Run a command in a process of its own, whose peak resident size the kernel reports."""
    command = [sys.executable, "-m", "steepest", *map(str, arguments), "--memory", CAP, "--json"]
    Path("/proc/self/clear_refs").write_text("5")  # A child would inherit this process's peak.
    command += ["--out", str(folder() / out), "--force"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{title} failed")
    result = json.loads(output)
    rows = result.get("rows", result.get("rows_read"))
    row = {
        "Work": title,
        "Rows": f"{rows['final'] if isinstance(rows, dict) else rows:,}",
        "Peak memory": f"{usage.ru_maxrss * 1024 / 1e6:.0f} MB",
        "CPU time": f"{usage.ru_utime + usage.ru_stime:.0f} s",
    }
    for file in folder().glob("*/rows.csv"):  # It takes 10 GB.
        file.unlink()
    return [row]


def linear() -> list[Row]:
    arguments = ("train", folder() / "table", "--target", "y", "--model", "linear")
    return run_command("train --model linear", "linear", *arguments)


def predict() -> list[Row]:
    if not (folder() / "linear").exists():
        linear()
    return run_command(
        "predict", "predicted.parquet", "predict", folder() / "linear", folder() / "table"
    )


def kmeans() -> list[Row]:
    return run_command("cluster --k 5", "cluster", "cluster", folder() / "table", "--k", 5)


def pca() -> list[Row]:
    return run_command("pca --components 3", "pca", "pca", folder() / "table", "--components", 3)


def boosting() -> list[Row]:
    """On the 1.25 million rows of five files, whose bins fit."""
    arguments = ("train", folder() / "table" / "0[0-4].parquet", "--target", "y", "--no-diagnose")
    return run_command("train, boosting", "boosting", *arguments, "--set", "n_estimators=20")


def one_file() -> list[Row]:
    """One Parquet file with row groups of 400 MB, and one CSV file."""
    rows = pl.read_parquet(folder() / "rows")
    parquet, text = folder() / "one.parquet", folder() / "one.csv"
    pl.concat([rows] * 12).write_parquet(parquet, compression="lz4", row_group_size=10**6)
    header, _, body = rows.write_csv(float_precision=6).encode().partition(b"\n")
    with text.open("wb") as file:
        file.writelines([header + b"\n", *[body] * 9])
    del rows, body
    options = ("--target", "y", "--set", "alpha=1", "--no-diagnose")
    return [
        *run_command("train, linear: one Parquet file", "one", "train", parquet, *options),
        *run_command("train, linear: one CSV file", "one", "train", text, *options),
    ]


CASES = {case.__name__: case for case in (linear, predict, kmeans, pca, boosting, one_file)}
