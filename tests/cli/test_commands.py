"""The frame of the command line, and ``train``, ``predict`` and ``evaluate`` through it."""

import csv
import json
import os
import subprocess
import sys
import warnings

import numba
import pytest

import steepest
from steepest import SteepestError
from steepest.cli.app import COMMANDS
from steepest.cli.console import progress
from steepest.cli.main import main
from steepest.jobs.outputs import OutputFolder

QUICK = ("--model", "linear", "--no-diagnose")


def status_of(*arguments):
    with pytest.raises(SystemExit) as stop:
        main([str(argument) for argument in arguments])
    return stop.value.code


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run a command in an empty folder; return its output, or its message if it must fail."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, fails=False):
        status, printed = status_of(*arguments), capsys.readouterr()
        assert status == (2 if fails else 0), printed.err
        assert not (fails and printed.out)
        return printed.err if fails else printed.out

    return run


@pytest.fixture(scope="module")
def houses(tmp_path_factory):
    """A file with Chinese text, codes, a formula and a column named like our output; its model."""
    folder = tmp_path_factory.mktemp("houses")
    lines = ["面积;区;code;remark;predicted_价格;价格"]
    for row in range(60):
        area, east = 50 + row * 7 % 41, row % 2
        lines.append(
            f"{area},50;{'西东'[east]};0{row % 3}50;=1+1;-3;{2 * area + 30 * east + row % 5}"
        )
    (folder / "houses.csv").write_text("\n".join(lines), encoding="gb18030")
    assert (
        status_of("train", folder / "houses.csv", "--target", "价格", "--out", folder, *QUICK) == 0
    )
    return folder / "model.steepest", folder / "houses.csv"


def test_help_imports_nothing_heavy():
    script = f"""
import contextlib, sys
from steepest.cli.main import main
for command in [[], *[[name] for name in {list(COMMANDS)}]]:
    with contextlib.suppress(SystemExit):
        main([*command, "--help"])
print(sorted({{"numpy", "polars", "numba", "sklearn", "rich", "jax"}} & set(sys.modules)))
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.endswith("[]\n")
    assert printed.count("Example") >= 1 + len(COMMANDS)


def test_predict_imports_neither_charts_nor_networks(houses, tmp_path):
    script = """
import contextlib, sys
from steepest.cli.main import main
with contextlib.suppress(SystemExit):
    main()
print(sorted({"matplotlib", "jax"} & set(sys.modules)))
"""
    arguments = ["predict", *houses, "--out", tmp_path / "new.csv"]
    printed = subprocess.check_output([sys.executable, "-c", script, *arguments])
    assert printed.splitlines()[-1] == b"[]" and (tmp_path / "new.csv").exists()


@pytest.mark.parametrize("arguments", [(), ("help",), ("-h",), ("--help",)])
def test_the_overview_lists_every_command(run, arguments):
    listing = run(*arguments).split("Commands:\n")[1]
    assert [line.split()[0] for line in listing.splitlines()] == list(COMMANDS)


def test_the_version_and_a_subcommands_help(run):
    assert run("--version") == f"steepest {steepest.__version__}\n"
    assert run("help", "agent", "play").startswith("Usage: steepest agent play ")


def test_ctrl_c_is_one_line(monkeypatch, capsys, houses):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("steepest.jobs.evaluate.run.evaluate", interrupted)
    assert status_of("evaluate", *houses) == 130
    assert capsys.readouterr().err == "Stopped by Ctrl-C.\n"


@pytest.mark.filterwarnings("default")
def test_errors_and_warnings_name_options(run, monkeypatch, houses):
    def refused(*_, **__):
        warnings.warn("Try another `seed`.", stacklevel=1)
        raise SteepestError("Train with `label`.")

    monkeypatch.setattr("steepest.jobs.evaluate.run.evaluate", refused)
    printed = run("evaluate", *houses, fails=True)
    assert printed == "Warning: Try another --seed.\nError: Train with --label.\n"


def test_help_sets_the_reading_options_apart(run):
    own, reading = run("help", "cluster").split("Reading the table:")
    assert "--max-k" in own and "--encoding" not in own and "--encoding" in reading


def test_a_forgotten_target_and_an_unquoted_name(run, examples):
    file = examples / "winequality-red.csv"
    assert "'alcohol' and 'quality'" in run("train", file, fails=True)
    assert "Put quotes" in run("train", file, "--target", "fixed", "acidity", fails=True)


def test_shares_may_be_given_in_per_cent(run, houses):
    arguments = ("train", houses[1], "--target", "区", "--json", *QUICK)
    assert json.loads(run(*arguments, "--threshold", "30%"))["threshold"] == 0.3
    printed = [run("predict", *houses, "--out", "-", "--interval", one) for one in ("80%", "0.8")]
    assert printed[0] == printed[1]


@pytest.mark.parametrize("job", ["train", "cluster", "pca", "detect"])
def test_every_job_writes_alike(job, run, houses, tmp_path):
    options = ("--target", "价格", *QUICK) if job == "train" else ()
    printed = json.loads(run(job, houses[1], *options, "--json", "--seed", "7"))
    folder = tmp_path / printed.pop("out")
    assert folder.name == f"houses-{job}-1"
    assert printed == json.loads((folder / "result.json").read_text("utf-8"))
    assert (printed["job"], printed["file"], printed["seed"]) == (job, str(houses[1]), 7)
    assert printed["rows_read"] == 60 and printed["seconds"] > 0 and printed["notes"] == []
    assert "decimal-comma" in [note["code"] for note in printed["reading"]]
    if job != "train":  # Our numbers must open in the same spreadsheet as the user's.
        assert "." not in (folder / "rows.csv").read_text("utf-8").splitlines()[1]


def test_an_unknown_command(run):
    assert "Did you mean 'train'" in run("trian", fails=True)


def test_train_writes_its_files_and_diagnoses(run, examples, tmp_path):
    printed = run("train", examples / "penguins.csv", "--target", "species", "--model", "linear")
    folder = tmp_path / "runs" / "penguins-train-1"
    files = ["model.steepest", "report.html", "result.json", "test-rows.parquet"]
    assert sorted(os.listdir(folder)) == files
    result = json.loads((folder / "result.json").read_text())
    assert result["classes"] == ["Adelie", "Chinstrap", "Gentoo"]
    assert result["scores"]["accuracy"]["value"] > 0.95 > result["scores"]["accuracy"]["trivial"]
    assert result["diagnosis"]["verdict"] in ("good", "unclear")
    assert "Leaderboard" in printed


def test_json_is_all_that_is_printed_and_each_run_has_its_folder(run, houses):
    results = [
        json.loads(run("train", houses[1], "--target", "价格", "--json", *QUICK)) for _ in "12"
    ]
    assert [result["out"] for result in results] == [
        os.path.join("runs", f"houses-train-{n}") for n in "12"
    ]
    assert results[0]["scores"] == results[1]["scores"] and results[0]["diagnosis"] is None
    assert json.loads(run("predict", *houses, "--json"))["rows"] == 60
    assert json.loads(run("evaluate", *houses, "--json"))["scores"]["r2"]["value"] > 0.99


def test_set_fixes_a_parameter(run, houses):
    arguments = ("train", houses[1], "--target", "价格", "--json", *QUICK)
    assert json.loads(run(*arguments, "--set", "alpha=1e9"))["scores"]["r2"]["value"] < 0.1
    assert "NAME=VALUE" in run(*arguments, "--set", "alpha", fails=True)
    assert "alfa" in run(*arguments, "--set", "alfa=1", fails=True)


def test_predict_echoes_the_cells_for_excel(run, houses, tmp_path):
    run("predict", *houses, "--out", "new.csv", "--interval", "0.8")
    assert (tmp_path / "new.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    lines = (tmp_path / "new.csv").read_text("utf-8-sig").splitlines()
    header, *rows = csv.reader(lines, delimiter=";")  # The input has decimal commas.
    assert header[:7] == [
        "面积",
        "区",
        "code",
        "remark",
        "predicted_价格",
        "价格",
        "predicted_价格_2",
    ]
    assert rows[1][:6] == ["57,50", "东", "0150", "'=1+1", "-3", "145"]
    for row in rows:
        assert "." not in "".join(row[6:])
        truth, predicted, low, high = (float(cell.replace(",", ".")) for cell in row[5:9])
        assert low < predicted < high
        assert abs(predicted - truth) < 4


def test_one_row_typed_otherwise_than_in_training(run, houses, tmp_path):
    (tmp_path / "one.csv").write_text("code,区,面积\n0150,东,57.5\n", encoding="utf-8")
    line = run("predict", houses[0], "one.csv", "--out", "-").splitlines()[1]
    assert float(line.split(",")[-1]) == pytest.approx(146, abs=2)


def test_nothing_is_replaced_without_force(run, houses, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "mine.txt").write_text("keep")
    arguments = ("train", houses[1], "--target", "价格", "--out", "out", *QUICK)
    run(*arguments)
    assert "--force" in run(*arguments, fails=True)
    run(*arguments, "--force")
    assert (tmp_path / "out" / "mine.txt").read_text() == "keep"
    run("predict", *houses, "--out", "new.csv")
    assert "--force" in run("predict", *houses, "--out", "new.csv", fails=True)
    assert "is the input" in run("predict", *houses, "--out", houses[1], "--force", fails=True)


@pytest.mark.parametrize("earlier", [False, True])
def test_a_failed_write_leaves_no_trace(tmp_path, earlier):
    if earlier:
        (tmp_path / "out").mkdir()
        (tmp_path / "out" / "result.json").write_text("earlier")
    before = sorted(tmp_path.rglob("*"))
    folder = OutputFolder(tmp_path / "out", force=True)
    with pytest.raises(SteepestError, match="No space"), folder.writing() as stage:
        (stage / "result.json").write_text("half")
        raise OSError(28, "No space left on device")
    assert sorted(tmp_path.rglob("*")) == before
    assert not earlier or (tmp_path / "out" / "result.json").read_text() == "earlier"


def test_two_runs_at_once_get_two_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folders = [OutputFolder(None, "same"), OutputFolder(None, "same")]
    for folder in folders:
        with folder.writing() as stage:
            (stage / "result.json").touch()
    assert [folder.path.name for folder in folders] == ["same-1", "same-2"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (bytes(range(256)) * 8, "Cannot read"),
        (b"a,yy\n1,2\n2,3\n", "Did you mean 'yy'"),
        (b"a,y\n" + b"1,no\n2,no\n" * 20, "only one value"),
        (b"a,y\n" + b"1,\n2,\n" * 20, "missing"),
    ],
)
def test_bad_files_get_one_line_and_leave_nothing(run, tmp_path, content, message):
    (tmp_path / "bad.csv").write_bytes(content)
    printed = run("train", "bad.csv", "--target", "y", fails=True)
    assert message in printed and printed.count("\n") == 1
    assert os.listdir(tmp_path) == ["bad.csv"]


def test_bad_models(run, houses, tmp_path):
    model, file = houses
    (tmp_path / "cut.steepest").write_bytes(model.read_bytes()[:-5])
    assert "damaged" in run("predict", "cut.steepest", file, fails=True)
    assert "not a steepest model" in run("evaluate", file, model, fails=True)
    assert "between 0 and 1" in run("predict", model, file, "--interval", "90", fails=True)


def test_users_text_cannot_drive_the_terminal(run, tmp_path):
    rows = "".join(f"{row},{['[bold]a', chr(27) + '[2Jb'][row // 20]}\n" for row in range(40))
    (tmp_path / "t.csv").write_text("x,y\n" + rows)
    printed = run("train", "t.csv", "--target", "y", "--out", "out", *QUICK)
    printed += run("evaluate", "out", "t.csv") + run("predict", "out", "t.csv")
    assert "\x1b" not in printed and "[bold]a" in printed


def test_compiling_is_announced_once(capsys):
    with progress("Working"):
        assert capsys.readouterr().err == ""
        numba.njit(lambda: 1)()
        numba.njit(lambda: 2)()
    assert capsys.readouterr().err.count("Compiling") == 1
