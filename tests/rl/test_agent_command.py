import json
import re
import sys

import pytest

gymnasium = pytest.importorskip("gymnasium")
pytest.importorskip("jax")

import steepest  # noqa: E402
from steepest.cli.main import main  # noqa: E402
from steepest.rl import DQN  # noqa: E402

QUICK = ["--set", "hidden_layer_sizes=16", "--set", "learning_starts=256", "--episodes", "5"]
OWN = """
import gymnasium
import numpy as np

class Lamp(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}
    observation_space = action_space = gymnasium.spaces.Discrete(2, start=1)

    def __init__(self, prize=1, render_mode=None):
        print("Hello from the lamp")
        self.prize = prize

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.lit = int(self.np_random.integers(1, 3))
        return self.lit, {}

    def step(self, action):
        reward, self.lit = self.prize * (action == self.lit), int(self.np_random.integers(1, 3))
        return self.lit, reward, False, False, {}

    def render(self):
        return np.full((8, 8, 3), 100 * self.lit, np.uint8)

gymnasium.register("Lamp-v0", Lamp, max_episode_steps=10, reward_threshold=9)
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run ``steepest agent ...`` in a folder that has the user's own environment."""
    (tmp_path / "lamps.py").write_text(OWN)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as stopped:
            main(["agent", *arguments])
        printed = capsys.readouterr()
        assert stopped.value.code == status, printed.err
        gymnasium.registry.pop("Lamp-v0", None)  # As in a new process.
        sys.modules.pop("lamps", None)
        return printed.err if status else printed.out

    return run


def test_train_then_play_in_ones_own_environment(run, tmp_path):
    train = ("train", "lamps:Lamp-v0", "--steps", "3000", "--set", "gamma=0.5", *QUICK)
    result = json.loads(run(*train, "--json"))
    folder = tmp_path / result["out"]
    score = result["scores"]["mean_return"]
    assert (score["value"], result["steps"], result["goal"]) == (10, 3000, 9)
    assert score["trivial"] < 8
    assert json.loads((folder / "result.json").read_text())["returns"] == [10] * 5
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert all(part in page for part in ("Learning curve", "data:image/gif", "Solved"))

    assert "MODULE:ID" in run("play", str(folder), status=2)
    play = ("play", str(folder), "--env", "lamps:Lamp-v0", "--gif", "lamp.gif")
    played = json.loads(run(*play, "--env-option", "prize=3", "--json"))
    assert (played["scores"]["mean_return"]["low"], played["episodes"]) == (30, 100)
    assert (tmp_path / "lamp.gif").read_bytes().startswith(b"GIF8")
    assert "--force" in run(*play, status=2)
    assert "95% interval" in run(*play, "--force")


def test_ctrl_c_saves_an_agent_that_resumes_and_spares_a_whole_result(run, tmp_path, monkeypatch):
    def status(agent):
        if agent.steps_ == 512:
            raise KeyboardInterrupt
        return ""

    monkeypatch.setattr(DQN, "_status", status)
    train = ("train", "lamps:Lamp-v0", "--steps", "1000", *QUICK, "--out", "lamp")
    advice = re.findall("To go on: steepest agent (.*)", run(*train, status=130))[0].split()
    assert steepest.load(tmp_path / "lamp").steps_ == 512
    run(*advice)
    assert steepest.load(tmp_path / "lamp").steps_ == 1000
    assert "--force" in run(*train, status=2)
    assert "Lamp-v0-agent-1" in run(*train, "--force", status=130)
    assert steepest.load(tmp_path / "lamp").steps_ == 1000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train"], "Name an environment"),
        (["train", "Pendulum-v1"], "continuous actions"),
        (["train", "CartPol-v1"], "Did you mean 'CartPole-v1'"),
        (["train", "CartPole-v1", "--set", "gama=0.9"], "Did you mean 'gamma'"),
        (["train", "CartPole-v1", "--set", "gamma"], "NAME=VALUE"),
        (["train", "lamps:Lamp-v0", "--env-option", "prize=1e999"], "never NaN or infinite"),
        (["play", "missing"], "no model file"),
        (["play", "missing", "--gif", "a.png"], "ends in .gif"),
    ],
)
def test_mistakes_get_a_message_and_leave_nothing(run, tmp_path, arguments, message):
    assert message in run(*arguments, status=2)
    assert not (tmp_path / "runs").exists()
