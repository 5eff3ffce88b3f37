import pytest

from steepest.cli.messages import with_options

OPTIONS = {"--task", "--type", "--keep", "--no-group", "--keep-rows", "--memory"}


@pytest.mark.parametrize(
    ("in_python", "on_the_command_line"),
    [
        ("Give more `memory`.", "Give more --memory."),
        ('`task="regression"`', "--task regression"),
        ('`types={"zip code": "id"}`', "--type 'zip code=id'"),
        ("`keep=[-99, 5]`", "--keep=-99 --keep 5"),
        ("`group=False` or `keep_rows=True`", "--no-group or --keep-rows"),
        ("No column '`price`', nor `keep=(`", "No column '`price`', nor `keep=(`"),
    ],
)
def test_arguments_are_spelled_as_options(in_python, on_the_command_line):
    assert with_options(in_python, OPTIONS) == on_the_command_line
