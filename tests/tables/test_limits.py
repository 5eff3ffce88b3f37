"""Past a limit the refusal comes before the memory is spent; and damage gets only our own error."""

import contextlib
import io
import random
import subprocess
import sys

import polars as pl
import pytest

from steepest import SteepestError
from steepest.core import memory
from steepest.tables import load_table

from .test_exports import FORMS as EXPORTS
from .test_exports import TRUE
from .test_files import FORMS
from .test_properties import PIECES


def parquet():
    pl.DataFrame({"a": [0] * 200_000}).write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        "a,b\n" + "1,2\n" * 60_000,
        ",".join(f"c{at}" for at in range(500)) + "\n" + "1\n" * 500,
        "".join(f'{{"k{at}": 1}}\n' for at in range(2000)),
        parquet(),
    ],
    ids=["long", "ragged", "sparse records", "packed columns"],
)
def test_a_small_file_of_too_many_cells_is_refused(load, monkeypatch, content):
    monkeypatch.setattr(memory, "machine_memory", lambda: 4_000_000)
    with pytest.raises(SteepestError, match="room for 83,333 cells"):
        load(content)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on addresses")
def test_ulimit_counts_as_the_memory():
    code = "from steepest.core.memory import machine_memory as m; print(m())"
    command = f'ulimit -v {2**23}; exec "$0" -c "{code}"'
    run = subprocess.run(["sh", "-c", command, sys.executable], capture_output=True, check=True)
    assert int(run.stdout) <= 7 * 2**30


def test_comment_lines_take_no_exponential_time(load):
    assert load("// a \n" * 60 + "x\n").frame.width == 1


def test_damaged_files_give_a_table_or_our_error(load):
    rng, schema = random.Random(0), load_table(TRUE).schema
    files = [one.encode() if isinstance(one, str) else one for one in (FORMS | EXPORTS).values()]
    pieces = [piece.encode() for piece in [*PIECES, "", "\n\n", "Total", "{", "]", "---", "# "]]
    read = 0
    for _ in range(600):
        content = bytearray(rng.choice(files))
        for _ in range(rng.choice([1, 2, 6])):
            at = rng.randrange(len(content) + 1)
            content[at : at + rng.choice([0, 1, 1, 30])] = rng.choice(pieces)
        with contextlib.suppress(SteepestError):
            read += load(bytes(content), rng.choice([None, schema])).frame.height > 0
    assert 100 < read < 600


@pytest.mark.parametrize(
    ("line", "folder", "name"),
    [
        ("0::/slurm/job/step", "", "memory.max"),
        ("4:memory:/slurm/job/step", "memory", "memory.limit_in_bytes"),
    ],
    ids=["v2", "v1"],
)
def test_the_limit_of_a_parent_control_group_counts(tmp_path, line, folder, name):
    files = {"proc/self/cgroup": f"3:cpu:/other\n{line}\n"}
    for group, limit in {"slurm/job/step": "max", "slurm/job": "2000\n", "other": "5"}.items():
        files[f"sys/fs/cgroup/{folder}/{group}/{name}"] = limit
    for path, text in files.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    assert list(memory._cgroup_limits(tmp_path)) == [2000]
