import subprocess
import sys
from pathlib import Path

SAVED = Path(__file__).parents[1] / "storage" / "format-1-methods.steepest"
SCRIPT = """
import sys
sys.modules.update(dict.fromkeys(["jax", "optax", "equinox", "PIL"]))  # As if not installed.
import steepest
from steepest.cli.images import command_for
assert command_for("train", ["table.csv"]) is None
for request in (
    "from steepest.neural import MLPClassifier",
    "from steepest.jobs.images import train_images",
    "from steepest.jobs.agent.run import train_agent",
    "from steepest.rl import DQN",
    "steepest.load(sys.argv[1])",
):
    try:
        exec(request)
    except steepest.SteepestError as error:
        print(error)
"""


def test_asking_for_a_network_gives_the_install_command():
    run = subprocess.run(
        [sys.executable, "-c", SCRIPT, SAVED], capture_output=True, text=True, check=True
    )
    assert run.stdout.count("pip install '.[neural]'") == 5
