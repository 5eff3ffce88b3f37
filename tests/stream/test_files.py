"""A folder, or a file read in blocks, holds the same rows as one file read whole."""

import gzip

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from steepest.core.errors import SteepestError
from steepest.core.memory import MemoryBudget
from steepest.tables import load_table, read_table, write_table
from steepest.tables.streaming.sampling import ReservoirSampler
from steepest.tables.streaming.stream import open_stream

ROWS = 6000


@pytest.fixture(scope="module")
def frame():
    random = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "size": random.normal(size=ROWS).round(4),
            "count": random.integers(0, 9, ROWS),
            "town": random.choice(["Oslo", "Köln", 'a "b"\nc, d'], ROWS),
        }
    )


def streamed(path):
    stream = open_stream(path, memory="1MB")
    blocks = stream.blocks(stream.sample(0).schema, extra_features=400)
    cuts = len(blocks), len({block.chunk for block in blocks})
    assert cuts[0] > cuts[1] > 2
    return pl.concat(block.read().frame for block in blocks)


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".csv.gz"])
def test_a_folder_and_a_glob_are_one_table(frame, tmp_path, suffix):
    cuts = [0, 1, 1, *range(600, ROWS + 1, 600)]
    for number, start in enumerate(cuts[:-1]):
        part = frame[start : cuts[number + 1]]
        write_table(part[:, ::-1] if number == 3 else part, tmp_path / f"part-{number}{suffix}")
    (tmp_path / "_SUCCESS").write_text("done")
    (tmp_path / "README.md").write_text("About these files")
    for source in (tmp_path, tmp_path / "part-*"):
        assert_frame_equal(read_table(source), frame)
    assert_frame_equal(streamed(tmp_path), frame)
    assert "Passed over 'README.md'" in load_table(tmp_path).notes[0].message


@pytest.mark.parametrize(
    "kind", ["parquet", "plain", "excel", "headless", "stray quotes", "colons", "spaces"]
)
def test_one_file_in_blocks_equals_it_whole(frame, tmp_path, kind):
    path = tmp_path / ("table.parquet" if kind == "parquet" else "table.csv")
    write_table(frame, path)
    if kind == "excel":
        text = frame.write_csv(separator=";", decimal_comma=True, line_terminator="\r\n")
        path.write_bytes(f"Sales\r\n\r\n{text}Total;;\r\n".encode("cp1252"))
    elif kind == "headless":
        frame.write_csv(path, include_header=False)
    elif kind == "stray quotes":
        path.write_text(frame.write_csv().replace("Oslo", '5" pipe'), encoding="utf-8")
    elif kind in ("colons", "spaces"):
        text = frame.with_columns(pl.col("town").str.head(1)).write_csv()
        path.write_text(text.replace(",", "::" if kind == "colons" else "  "), encoding="utf-8")
    whole = read_table(path)
    assert whole.width == 3
    assert whole.height == ROWS
    assert_frame_equal(streamed(path), whole)


def test_a_column_is_typed_by_all_files(tmp_path):
    (tmp_path / "a.csv").write_text("code,x\n150,1\n" + "151,2\n" * 9000)
    (tmp_path / "b.csv").write_text("code,x\n0151,2\n0150,2.5\n")
    table = read_table(tmp_path)
    assert (table.row(0), table.row(-1)) == (("150", 1.0), ("0150", 2.5))


def test_subfolders_that_name_a_value_give_a_column(frame, tmp_path):
    root = tmp_path / "run=1"
    for year, part in ((2023, frame[:3000]), (2024, frame[3000:])):
        write_table(part, root / f"year={year}" / "0.parquet")
    expected = frame.with_columns(year=np.repeat([2023, 2024], 3000))
    assert_frame_equal(read_table(root), expected)
    assert_frame_equal(streamed(root / "*" / "*.parquet"), expected)


@pytest.mark.parametrize("read", [read_table, streamed])
@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_files_that_disagree_are_named_with_the_column(frame, tmp_path, read, suffix):
    write_table(frame, tmp_path / f"a{suffix}")
    write_table(frame.drop("count"), tmp_path / f"b{suffix}")
    with pytest.raises(SteepestError, match=rf"b\{suffix} lacks the column 'count'.*a\{suffix}"):
        read(tmp_path)
    if suffix == ".parquet":
        write_table(frame.cast({"count": pl.String}), tmp_path / "b.parquet")
        with pytest.raises(SteepestError, match=r"'count' holds Int64 in .*a\.parquet, but String"):
            read(tmp_path)


def test_what_cannot_be_read_is_refused(frame, tmp_path):
    with pytest.raises(SteepestError, match="folder with no CSV"):
        read_table(tmp_path)
    with pytest.raises(SteepestError, match="none matches"):
        read_table(tmp_path / "*.csv")
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(frame.write_csv().encode()))
    with pytest.raises(SteepestError, match="Unpack, convert or split"):
        open_stream(tmp_path, memory="1MB")
    for size in ("4", "lots", "-1GB", 12):
        with pytest.raises(SteepestError, match="`memory` takes"):
            MemoryBudget.of(size)
    assert [MemoryBudget.of(size).cap for size in ("1.5GB", "2 MiB", "3m")] == [1.5e9, 2**21, 3e6]


def test_the_sample_is_the_lowest_keys_and_the_rare_values():
    rows = pl.DataFrame({"row": np.arange(9000), "kind": np.arange(9000) == 7777})
    lowest = np.argsort(np.random.default_rng(3).random(9000))[:500]
    for size in (400, 9000):
        reservoir = ReservoirSampler(500, seed=3)
        for block in rows.iter_slices(size):
            reservoir.add(block)
        sample, positions = reservoir.sample(500)
        assert sample["row"].to_list() == positions.tolist() == sorted([*lowest, 7777])


@pytest.mark.parametrize("suffix", [".csv", ".tsv.gz", ".parquet", ".jsonl", ".xlsx"])
def test_blocks_are_written_as_one_table(frame, tmp_path, suffix):
    write_table(frame[:250].iter_slices(100), tmp_path / f"out{suffix}")
    assert_frame_equal(read_table(tmp_path / f"out{suffix}"), frame[:250])
    assert len(list(tmp_path.iterdir())) == 1
