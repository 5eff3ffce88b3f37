import copy
import functools
import io
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

gymnasium = pytest.importorskip("gymnasium")
pytest.importorskip("jax")

from gymnasium import spaces  # noqa: E402
from PIL import Image  # noqa: E402

import steepest  # noqa: E402
from steepest import SteepestError  # noqa: E402
from steepest.rl import DQN, dqn  # noqa: E402
from steepest.rl.environments import spaces_of  # noqa: E402
from steepest.rl.episodes import TEST, TRAINING, VALIDATION, EpisodeReturns, episode_seeds  # noqa: E402
from steepest.rl.replay import ReplayBatch, ReplayBuffer, transition_dtype  # noqa: E402

SMALL = {"hidden_layer_sizes": (16,), "learning_starts": 256, "exploration_steps": 2000}
QUICK = SMALL | {"eval_episodes": 0, "learning_rate": 0.005, "tau": 0.05}


class Corridor(gymnasium.Env):
    """Starts at 0, where a step pays ``first``. From then on it is at 1, and a step pays 1."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, first=0.0, ends=False, unit=1.0):
        self.first, self.ends, self.unit = first, ends, unit
        self.place = np.zeros(1, np.float32)  # Reused, as many hand-written environments do.

    def reset(self, *, seed=None, options=None):
        self.place[0], self.steps = 0, 0
        return self.place, {}

    def step(self, action):
        reward = self.unit if self.steps else self.first
        self.place[0], self.steps = self.unit, self.steps + 1
        return self.place, reward, self.ends and self.steps == 2, False, {}

    def render(self):
        return np.full((20, 30, 3), self.steps % 200, np.uint8)


def weights_of(agent):
    return np.concatenate([w.ravel() for layer in agent.network_.weights for w in layer.values()])


@pytest.fixture(scope="module")
def balancer():
    return DQN("CartPole-v1", eval_every=4000, exploration_steps=8000).learn(16_000)


def test_it_learns_to_balance_the_pole(balancer):
    assert balancer.evaluate(10).mean > 150 > 3 * balancer.evaluate(10, at_random=True).mean
    assert balancer.act([0, 0, 0.15, 1]) == 1
    assert balancer.act([0, 0, -0.15, -1]) == 0


@pytest.mark.parametrize(
    ("slip", "options"), [(0.1, {}), (0, {"double": True, "dueling": True, "n_steps": 1})]
)
def test_the_learned_q_is_near_the_rovers_exact_one(rover, slip, options):
    mdp = rover(0.5, slip)
    agent = DQN(mdp.to_env, gamma=0.5, **QUICK | {"exploration_steps": 30_000}, **options)
    agent.learn(16_000)
    agent.learning_rate = 2e-4
    agent.learn(4000)
    learned = np.array([agent.q_values(state) for state in range(6)])
    assert_allclose(learned, mdp.solve().q, atol=1.5 if slip else 0.2)
    assert [agent.act(state) for state in (1, 2, 4)] == [0, 0, 1]


@pytest.mark.parametrize(("ends", "unit", "q"), [(False, 1, (1, 2)), (True, 5000, (0.5, 1))])
def test_a_time_limit_bootstraps_from_the_true_last_observation(ends, unit, q):
    # At place 1, Q is 2 if the corridor goes on for ever, 1 if it ends, and 4/3 if the next
    # episode's start is taken for the last observation.
    env = functools.partial(Corridor, ends=ends, unit=unit)
    agent = DQN(env, gamma=0.5, max_episode_steps=2, **QUICK).learn(4000)
    learned = [agent.q_values([place * unit]) / unit for place in (0, 1)]
    assert_allclose(learned, np.transpose([q, q]), atol=0.03)


@pytest.mark.parametrize(("n_steps", "capacity"), [(1, 500), (3, 500), (4, 50)])
def test_sampled_returns_match_a_walk_through_the_steps(n_steps, capacity):
    rng, n_envs = np.random.default_rng(0), 3
    steps = np.zeros(120, transition_dtype(1))
    steps["observation"][:, 0], steps["next_observation"][:, 0] = np.arange(120), -np.arange(120)
    steps["reward"], steps["terminated"] = rng.normal(size=120), rng.random(120) < 0.1
    steps["follows"][n_envs:] = ~steps["terminated"][:-n_envs] & (rng.random(117) < 0.8)
    replay = ReplayBuffer.empty(capacity, 1, n_envs)
    for part in np.split(steps.reshape(-1, n_envs), 4):
        replay.add(part)
    batch = replay.sample(rng, (2000,), 0.9, n_steps)
    assert set(batch.observation[:, 0]) == set(range(max(0, 120 - capacity), 120))
    for start, _, reward, discount, later in zip(*batch, strict=True):
        chain = [int(start[0])]
        while len(chain) < n_steps and (at := chain[-1] + n_envs) < 120 and steps["follows"][at]:
            chain.append(at)
        assert abs(reward - steps["reward"][chain] @ 0.9 ** np.arange(len(chain))) < 1e-5
        assert abs(discount - 0.9 ** len(chain) * ~steps["terminated"][chain[-1]]) < 1e-6
        assert later[0] == -chain[-1]


def test_the_loss_and_the_soft_update_have_their_worked_values():
    def constant(*q):
        return [{"kernel": np.zeros((1, len(q)), "f4"), "bias": np.float32(q)}]

    units = {"mean": np.zeros(1, "f4"), "variance": np.ones(1, "f4")}
    context = dqn.TDContext(constant(10, 4), np.float32(0.25), units, np.float32(1))
    batch = ReplayBatch(
        np.zeros((1, 1)), np.array([0]), np.ones(1), np.full(1, 0.5), np.zeros((1, 1))
    )
    assert dqn.td_loss(constant(2, 8), batch, context, False, False) == (2 - (1 + 0.5 * 10)) ** 2
    assert dqn.td_loss(constant(2, 8), batch, context, True, False) == (2 - (1 + 0.5 * 4)) ** 2
    assert_array_equal(dqn.soft_update(constant(2, 8), context).target[0]["bias"], [8, 5])
    assert_array_equal(dqn.q_weights(constant(10, 1, 5), context, True)[-1]["bias"], [8, 12])


def test_exploration_falls_and_updates_keep_pace():
    agent = DQN("CartPole-v1", update_every=3, n_envs=5, **QUICK)
    assert agent.epsilon() == 1
    assert agent.learn(1000).epsilon() == pytest.approx(0.505)
    before = agent.updates_
    assert agent.learn(1500).epsilon() == 0.01
    assert (agent.steps_, agent.updates_ - before) == (2500, 500)


def test_a_seed_gives_one_agent():
    first, again, other = (DQN("CartPole-v1", seed, **QUICK).learn(800) for seed in (1, 1, 2))
    assert_array_equal(weights_of(first), weights_of(again))
    assert not np.array_equal(weights_of(first), weights_of(other))


def test_the_best_policy_is_kept_through_a_collapse(balancer):
    agent = copy.deepcopy(balancer)
    assert agent.history_.best.mean == max(one.mean for one in agent.history_.evaluations)
    agent.learning_rate = 1.0
    agent.learn(2000)
    assert agent.history_.evaluations[-1].mean < agent.history_.best.mean
    assert_array_equal(weights_of(agent), weights_of(balancer))


def test_a_score_from_an_easier_environment_is_not_held_against_later_policies(balancer):
    agent = copy.deepcopy(balancer)
    agent.max_episode_steps = 30
    assert agent.learn(8).history_.best.mean == 30


def test_final_episodes_are_fresh_and_their_interval_is_students():
    used = {*episode_seeds(0, TRAINING, 500), *episode_seeds(0, VALIDATION, 500)}
    assert used.isdisjoint(episode_seeds(0, TEST, 500))
    played = EpisodeReturns(None, np.array([1.0, 2, 3, 4, 5]), None, None)
    assert played.interval == pytest.approx((1.03676, 4.96324), abs=1e-5)


def test_an_environment_with_no_end_is_cut_off():
    played = DQN(Corridor).evaluate(1, at_random=True)
    assert (played.lengths[0], played.cut_off[0], played.mean) == (10_000, True, 9999)


def test_a_saved_agent_acts_the_same_and_leaves_its_replay_out(balancer, tmp_path):
    steepest.save(balancer, tmp_path / "agent.steepest")
    loaded = steepest.load(tmp_path / "agent.steepest")
    assert_array_equal(loaded.evaluate(3).returns, balancer.evaluate(3).returns)
    assert loaded.history_ == balancer.history_
    assert loaded._replay is None


def test_it_resumes_from_a_file_as_it_would_in_memory(tmp_path):
    def press_ctrl_c(fraction, text):
        if fraction > 0.5:
            raise KeyboardInterrupt

    agent = DQN("CartPole-v1", **QUICK)
    with pytest.raises(KeyboardInterrupt):
        agent.learn(2000, press_ctrl_c)
    assert agent.steps_ == 1024
    steepest.save(agent, tmp_path / "agent.steepest")
    loaded = steepest.load(tmp_path / "agent.steepest").learn()
    assert loaded.steps_ == 2000
    assert_array_equal(weights_of(loaded), weights_of(agent.learn()))


def test_an_agent_that_was_stopped_and_saved_in_format_1_resumes():
    # Version 0.1.0 saved the agent at step 256 of 512, then loaded it and finished with these Q.
    agent = steepest.load(Path(__file__).with_name("format-1-stopped.steepest"))["agent"]
    assert (agent.steps_, agent.updates_, len(agent._replay)) == (256, 32, 200)
    assert agent._learner.adam_steps == 32
    assert_allclose(agent.learn().q_values([0, 0.1, 0.1, -0.1]), [4.10123, 5.41965], rtol=1e-3)


@pytest.mark.parametrize(
    "damage",
    [
        lambda agent: agent._learner.adam_second_moments.pop(),
        lambda agent: agent._learner.target_weights[0].update(bias=np.zeros(3, "f4")),
        lambda agent: setattr(agent._replay, "ring", np.zeros(200, transition_dtype(5))),
        lambda agent: setattr(agent._replay, "capacity", 2**40),
    ],
)
def test_a_file_from_which_learning_could_not_go_on_is_refused(damage, tmp_path):
    agent = steepest.load(Path(__file__).with_name("format-1-stopped.steepest"))["agent"]
    damage(agent)
    steepest.save(agent, tmp_path / "agent.steepest")
    with pytest.raises(SteepestError, match=r"learning state|replay buffer"):
        steepest.load(tmp_path / "agent.steepest")


def test_loading_makes_no_environment(balancer, tmp_path, monkeypatch):
    steepest.save(balancer, tmp_path / "agent.steepest")
    monkeypatch.delattr(gymnasium, "make")
    assert steepest.load(tmp_path / "agent.steepest").act([0, 0, 0.15, 1]) == 1


@pytest.mark.parametrize(
    "written", [{"env": "planted:Planted-v0"}, {"env_options": {"env_id": "planted:Planted-v0"}}]
)
def test_a_file_never_makes_a_module_load(balancer, tmp_path, monkeypatch, written):
    (tmp_path / "planted.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    state = balancer.__getstate__() | written
    with monkeypatch.context() as patched:
        patched.setattr(DQN, "__getstate__", lambda self: state)
        steepest.save(balancer, tmp_path / "agent.steepest")
    assert b"planted:" in (tmp_path / "agent.steepest").read_bytes()
    with pytest.raises(SteepestError, match="MODULE:ID"):
        steepest.load(tmp_path / "agent.steepest").evaluate(1)
    assert "planted" not in sys.modules


def test_an_agent_from_a_function_acts_without_it(tmp_path):
    agent = DQN(Corridor, max_episode_steps=5, **QUICK).learn(8)
    steepest.save(agent, tmp_path / "agent.steepest")
    loaded = steepest.load(tmp_path / "agent.steepest")
    assert_array_equal(loaded.q_values([1]), agent.q_values([1]))
    loaded.env = Corridor
    assert loaded.evaluate(2).mean == 4
    loaded.env = "CartPole-v1"
    with pytest.raises(SteepestError, match="built for observations of 1 number"):
        loaded.evaluate(2)


def test_compound_spaces_are_flattened_as_gymnasium_does():
    env = Corridor()
    inner = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2)])
    grid, dials = spaces.Box(0, 9, (2, 3)), spaces.MultiDiscrete([2, 4], start=[1, 0])
    env.observation_space = spaces.Dict({"grid": grid, "inner": inner, "dials": dials}, seed=0)
    env.action_space = dials
    found, seen = spaces_of(env), [env.observation_space.sample() for _ in range(10)]
    assert_allclose(
        found.encode(seen), [spaces.flatten(env.observation_space, one) for one in seen]
    )
    actions = found.decode_actions(np.arange(found.n_actions))
    assert len(set(map(tuple, actions))) == 8
    assert found.encode([found.example()]).shape == (1, found.n_features)
    assert all(action in dials for action in actions)


@pytest.mark.parametrize(("steps", "frames"), [(6, 7), (400, 201)])
def test_an_animation_shows_the_whole_episode_in_few_frames(steps, frames):
    animation = DQN(Corridor, max_episode_steps=steps, **QUICK).learn(8).animate()
    picture = Image.open(io.BytesIO(animation.gif))
    assert (picture.n_frames, picture.size, animation.steps) == (frames, (30, 20), steps)


def test_the_lander_flies_and_is_drawn():
    pytest.importorskip("Box2D")
    agent = DQN("LunarLander-v3", max_episode_steps=20, **QUICK).learn(8)
    assert agent.q_values(np.zeros(8)).shape == (4,)
    picture = Image.open(io.BytesIO(agent.animate().gif))
    assert (picture.n_frames, picture.size) == (11, (600, 400))


class OldStyle(Corridor):
    def step(self, action):
        return super().step(action)[:4]


SHARED = Corridor()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: DQN("Pendulum-v1"), "continuous actions"),
        (lambda: DQN("lunarlander"), "no environment 'lunarlander'. Did you mean 'LunarLander-v3'"),
        (lambda: DQN("LunarLander-v2"), "Did you mean 'LunarLander-v3'"),
        (lambda: DQN("no_such_module:Env-v0"), "No module named"),
        (lambda: DQN("CartPole-v1", env_options={"wind": 1}), "'wind'"),
        (lambda: DQN(Corridor()), "a function that makes"),
        (lambda: DQN(lambda: SHARED).learn(8), "same environment twice"),
        (lambda: DQN(lambda: Corridor(first=np.nan)).learn(8), "reward of nan"),
        (lambda: DQN(lambda: Corridor(first=None)).learn(8), "reward of None"),
        (lambda: DQN(lambda: Corridor(unit=np.inf)).learn(8), "observation holds NaN or infinity"),
        (lambda: DQN(OldStyle).learn(8), "terminated, truncated"),
        (lambda: DQN(Corridor).act([0]), "no policy yet"),
        (lambda: DQN(Corridor, **QUICK).learn(8).act([0, 1]), "does not fit"),
        (lambda: DQN(Corridor).learn(), "how many steps"),
        (lambda: DQN(Corridor, gamma=2), "gamma must be"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(SteepestError, match=message):
        make()
