"""Fair timing: contenders alternate in one run, and first calls are kept apart."""

import ctypes
import gc
import multiprocessing
import os
import platform
import re
import statistics
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_info

from steepest.core.threads import thread_count

OURS = "steepest"
THREADS = thread_count()
DATA = Path(os.environ.get("STEEPEST_DATA", Path(__file__).resolve().parents[2] / "shared/data"))
Row = dict[str, str]


@dataclass
class Timing:
    first: float
    seconds: float
    result: Any


def race(
    contenders: dict[str, Callable[[], Any]], rounds: int = 3, calls: int = 1
) -> dict[str, Timing]:
    """Call each contender once, then ``rounds`` more times in turn, and keep the median.

    ``calls`` repeats work that is too quick to time singly.
    """
    first, results = {}, {}
    for name, run in contenders.items():
        first[name], results[name] = _timed(run, 1)
    laps: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            laps[name].append(_timed(run, calls)[0])
    return {
        name: Timing(first[name], statistics.median(laps[name]), results[name]) for name in laps
    }


def _wait_until_idle() -> None:
    """The last contender's OpenMP and BLAS threads spin for a while after its work."""
    for _ in range(30):
        used = time.process_time()
        time.sleep(0.01)
        if time.process_time() - used < 0.001:
            return


def _timed(run: Callable[[], Any], calls: int) -> tuple[float, Any]:
    _wait_until_idle()
    start = time.perf_counter()
    for _ in range(calls):
        result = run()
    return (time.perf_counter() - start) / calls, result


def duration(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.3g} µs"
    return f"{seconds * 1e3:.3g} ms" if seconds < 1 else f"{seconds:.3g} s"


def ratio_row(
    work: str, timings: dict[str, Timing], quality: Callable[[Any], float] | None = None
) -> Row:
    """Our time beside the peers', with ``quality(result)`` in brackets after each."""

    def cell(name: str) -> str:
        timing = timings[name]
        return duration(timing.seconds) + (f" ({quality(timing.result):.5g})" if quality else "")

    peers = sorted(set(timings) - {OURS}, key=lambda name: timings[name].seconds)
    return {
        "Work": work,
        OURS: cell(OURS),
        "Peers": "; ".join(f"{name} {cell(name)}" for name in peers),
        "Ratio to fastest": f"{timings[peers[0]].seconds / timings[OURS].seconds:.2f}x",
        "Our first call": duration(timings[OURS].first),
    }


def extra_memory(prepare: Callable[..., Callable[[], Any]], *arguments: Any) -> float:
    """Megabytes by which ``prepare(*arguments)()`` raises the peak of a new process (Linux).

    ``prepare`` is a module-level function that makes the data and warms the library up.
    """
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as process:
        return process.submit(_measure_memory, prepare, arguments).result()


def _measure_memory(prepare: Callable[..., Callable[[], Any]], arguments: tuple) -> float:
    def status(field: str) -> float:
        return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1e3

    run = prepare(*arguments)
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # Freed pages would be used again without showing.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
    before = status("VmRSS")
    run()
    return status("VmHWM") - before


def describe_machine() -> str:
    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    processor = names[0] if names else platform.processor()
    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    blas = sorted({f"{pool['internal_api']} {pool.get('architecture', '')}" for pool in pools})
    return f"{processor}, {THREADS} threads, Python {platform.python_version()}, {', '.join(blas)}"


def markdown_table(rows: list[Row]) -> str:
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(list(row.values()) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def share(hits: list[Any]) -> str:
    return f"{np.mean(hits):.1%} ({sum(map(bool, hits))} of {len(hits)})"


def target_row(measure: str, measured: str, target: str = "", misses: Any = ()) -> Row:
    named = "; ".join(f"{name} ({times})" for name, times in Counter(misses).most_common())
    return {"Measure": measure, "Measured": measured, "Target": target, "Misses": named}
