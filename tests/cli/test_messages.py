import inspect

import pytest
import typer

import steepest
from steepest.cli.app import build_app, option_names
from steepest.cli.messages import with_options
from steepest.tables import ReadOptions

OPTIONS = {"--task", "--type", "--keep", "--no-group", "--keep-rows", "--memory"}
OPTIONS |= {"--header-row", "--no-header", "--names", "--missing", "--set", "--cost"}


@pytest.mark.parametrize(
    ("in_python", "on_the_command_line"),
    [
        ("Give more `memory`.", "Give more --memory."),
        ('`task="regression"`', "--task regression"),
        ('`types={"zip code": "id"}`', "--type 'zip code=id'"),
        ("`keep=[-99, 5]`", "--keep=-99 --keep 5"),
        ("`group=False` or `keep_rows=True`", "--no-group or --keep-rows"),
        ("`header=3` or `header=False`", "--header-row 3 or --no-header"),
        ('`names=["a", "b"]`, `cost=(1, 5)`', "--names a,b, --cost 1:5"),
        ('`missing={"age": [-1, 999]}`', "--missing age=-1 --missing age=999"),
        ('`params={"sizes": (8, 4), "tied": True}`', "--set 'sizes=(8, 4)' --set tied=True"),
        ("No column '`price`', nor `keep=(`", "No column '`price`', nor `keep=(`"),
    ],
)
def test_arguments_are_spelled_as_options(in_python, on_the_command_line):
    assert with_options(in_python, OPTIONS) == on_the_command_line


@pytest.mark.parametrize(
    ("function", "command_line"),
    [
        ("train", "train table.csv"),
        ("train_images", "train cat.png"),
        ("train_agent", "agent"),
        ("train_recommender", "recommend"),
        ("predict_to_file", "predict"),
        ("evaluate", "evaluate"),
        ("find_clusters", "cluster"),
        ("find_components", "pca"),
        ("find_anomalies", "detect"),
    ],
)
def test_every_argument_of_a_job_is_an_option_of_its_command(function, command_line):
    if function in ("train_images", "train_agent"):
        pytest.importorskip("jax")
    words = command_line.split()
    options = option_names(typer.main.get_command(build_app(words)).commands[words[0]])
    parameters = inspect.signature(getattr(steepest, function)).parameters
    names = {name for name, parameter in parameters.items() if parameter.default != parameter.empty}
    if "options" in names:
        names |= set(inspect.signature(ReadOptions).parameters)
    for name in names - {"options", "on_progress", "n_jobs"}:
        mention = "`diagnose=False`" if name == "diagnose" else f"`{name}`"
        assert with_options(mention, options) in options


def test_backticks_in_a_users_own_text_stay():
    message = "The model's `task` lacks '`memory`' and \"it's `task`\"; the files' `memory`."
    expected = "The model's --task lacks '`memory`' and \"it's `task`\"; the files' --memory."
    assert with_options(message, {"--task", "--memory"}) == expected
