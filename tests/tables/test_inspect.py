import json
import subprocess
import sys

import pytest

import steepest
from steepest.cli.main import main
from steepest.tables import TableEncoder


@pytest.fixture
def inspect(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main(["inspect", *map(str, arguments)])
        return stopped.value.code, *capsys.readouterr()

    return run


def test_a_file_as_json(inspect, examples):
    code, out, _ = inspect(examples / "penguins.csv", "--json")
    facts = json.loads(out)
    columns = {column["name"]: column for column in facts["columns"]}
    assert (code, facts["rows"]) == (0, 344)
    assert columns["species"]["commonest"] == {"Adelie": 152, "Gentoo": 124, "Chinstrap": 68}
    assert (columns["body_mass_g"]["max"], columns["sex"]["missing"]) == (6300, 0)


def test_a_doubt_is_refused_until_an_option_settles_it(inspect, saved):
    path = saved("01/02/2024;1,234;5;x\n03/04/2024;2,345;7;?\n")
    code, out, error = inspect(path, "--decimal", ",")
    assert (code, out) == (2, "")
    assert "--date-order" in error
    options = "--decimal , --date-order mdy --no-header --names a,b,c,d"
    options += " --type d=text --missing c=5 --keep ?"
    a, b, c, d = json.loads(inspect(path, "--json", *options.split())[1])["columns"]
    assert (a["min"], b["min"], c["min"], d["kind"], d["missing"]) == (
        "2024-01-02",
        1.234,
        7,
        "text",
        0,
    )


def test_cells_stay_text_in_the_terminal(inspect, saved):
    _, out, _ = inspect(saved("[bold]name,n\n\x1b[31mred,1\nblue,NA\n"))
    assert "[bold]name" in out
    assert "\x1b" not in out
    assert "'NA' is missing" in out


def test_a_model(inspect, examples, tmp_path):
    steepest.save(TableEncoder("numeric").fit(examples / "penguins.csv"), tmp_path / "m.steepest")
    code, out, _ = inspect(tmp_path / "m.steepest")
    assert code == 0
    assert "TableEncoder" in out


def test_inspecting_a_file_loads_no_learner(examples):
    script = (
        "import atexit, sys; from steepest.cli.main import main;"
        "heavy = {'numba', 'sklearn', 'pandas', 'scipy'};"
        "atexit.register(lambda: print(heavy & set(sys.modules)));"
        "main(['inspect', sys.argv[1]])"
    )
    run = subprocess.run(
        [sys.executable, "-c", script, examples / "penguins.csv"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert run.stdout.splitlines()[-1] == "set()"
