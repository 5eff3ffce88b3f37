import subprocess
import sys

SCRIPT = """
import sys
sys.modules.update(dict.fromkeys(["jax", "optax", "equinox", "PIL"]))  # As if not installed.
import steepest
from steepest.cli.images import command_for
assert command_for("train", ["table.csv"]) is None
for request in ("neural import Dense", "jobs.images import train_images"):
    try:
        exec("from steepest." + request)
    except steepest.SteepestError as error:
        print(error)
"""


def test_asking_for_a_network_gives_the_install_command():
    run = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True)
    assert run.stdout.count("pip install '.[neural]'") == 2
