import itertools
import runpy
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import steepest
from steepest import SteepestError
from steepest.rl import MDP, bellman, discounted_return


def random_tables(seed, states=4, actions=3):
    """State 0 is terminal, and the first action always has a chance of leading there."""
    rng = np.random.default_rng(seed)
    chances = rng.random((states, actions, states)) * (rng.random((states, actions, states)) < 0.5)
    chances[:, 0, 0] += 0.1
    chances[:, :, -1] += chances.sum(2) == 0
    return chances / chances.sum(2, keepdims=True), rng.normal(size=(states, actions, states))


def walk(states, slip, rewards, gamma):
    """The rover on a row of any length, from sparse matrices."""
    left, right = (sparse.eye_array(states, k=k) for k in (-1, 1))
    moves = [(1 - slip) * left + slip * right, slip * left + (1 - slip) * right]
    return MDP(moves, rewards, gamma, terminal=[0, states - 1])


def test_the_rover_has_the_worked_values(rover):
    solution = rover(0.5).solve()
    assert_allclose(solution.q[1:5], [(50, 12.5), (25, 6.25), (12.5, 10), (6.25, 20)])
    assert_array_equal(solution.q[[0, 5]], [(100, 100), (40, 40)])
    assert_allclose(solution.values, [100, 50, 25, 12.5, 20, 40])
    assert list(solution.policy[1:5]) == ["left", "left", "left", "right"]
    slipping = [(46.0626, 14.5637), (21.2527, 7.0236), (10.4899, 9.3987), (6.7205, 18.5245)]
    assert_allclose(rover(0.5, slip=0.1).solve().q[1:5], slipping, atol=5e-5, rtol=0)
    assert rover(0.9).policy_values("left")[3] == pytest.approx(72.9)
    assert rover(0.9).policy_values("right")[3] == pytest.approx(32.4)


def test_the_example_prints_the_values_and_draws_them(examples, tmp_path, capsys):
    runpy.run_path(str(examples / "rover.py"))["main"](tmp_path / "rover.png")
    printed = capsys.readouterr().out
    assert all(value in printed for value in ("12.5000", "46.0626", "18.5245", "72.9", "32.4"))
    assert (tmp_path / "rover.png").read_bytes().startswith(b"\x89PNG")


def test_returns_discount_each_later_reward():
    assert discounted_return([0, 0, 0, 100], 0.9) == pytest.approx(72.9)
    assert discounted_return([3, 5], 0) == 3
    assert discounted_return([1, 2, 3], 1) == 6
    assert discounted_return([], 0.5) == 0


@given(st.integers(0, 10_000), st.sampled_from([0, 0.5, 0.95, 0.9999, 1]))
def test_no_policy_beats_the_solution(seed, gamma):
    chances, rewards = random_tables(seed)
    rewards = -np.abs(rewards) if gamma == 1 else rewards
    expected, best = (chances * rewards).sum(2), np.full(4, -np.inf)
    for policy in itertools.product(range(3), repeat=3):
        taken = ([1, 2, 3], policy)
        system = np.eye(3) - gamma * chances[taken][:, 1:]
        if np.linalg.cond(system) < 1e10:
            best = np.maximum(best, [0, *np.linalg.solve(system, expected[taken])])
    mdp = MDP(chances, rewards, gamma, terminal=[0])
    solution = mdp.solve()
    assert_allclose(solution.values, best, rtol=1e-8, atol=1e-9)
    assert_allclose(mdp.policy_values(solution.policy), best, rtol=1e-8, atol=1e-9)


@given(st.integers(0, 10_000), st.sampled_from([0, 0.9, 0.99999]), st.sampled_from([0, 0.01, 1]))
def test_no_policy_beats_the_solution_of_a_process_with_no_end(seed, gamma, mixing):
    rng = np.random.default_rng(seed)  # With no mixing, it has cycles and traps.
    chances = np.eye(4)[rng.integers(4, size=(4, 2))] + mixing * rng.random((4, 2, 4))
    chances /= chances.sum(2, keepdims=True)
    rewards, best = rng.normal(size=(4, 2)), np.full(4, -np.inf)
    for policy in itertools.product(range(2), repeat=4):
        taken = (np.arange(4), policy)
        best = np.maximum(best, np.linalg.solve(np.eye(4) - gamma * chances[taken], rewards[taken]))
    values = MDP(chances, rewards, gamma).solve().values
    assert_allclose(values, best, atol=1e-12 / (1 - gamma) * np.abs(best).max())


def test_every_form_of_input_gives_the_same_q():
    chances, rewards = random_tables(1, states=5)
    kept = chances.copy()
    cells = zip(*np.nonzero(chances), strict=True)
    rows = [(*map(int, at), chances[at], rewards[at]) for at in cells]
    names = ["state", "action", "next_state", "probability", "reward"]
    columns = dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))
    flat = sparse.csr_array(chances.reshape(15, 5))

    def by_action(table):
        return [sparse.coo_matrix(table[:, action]) for action in range(3)]

    expected = MDP(chances, rewards, 0.9, [0]).solve().q
    for mdp in (
        MDP(chances.tolist(), (chances * rewards).sum(2), 0.9, np.arange(5) == 0),
        MDP(flat, sparse.csr_array(rewards.reshape(15, 5)), 0.9, {0}),
        MDP(by_action(chances), by_action(rewards), 0.9, 0),
        *(MDP.from_transitions(table, 0.9, [0]) for table in (rows, columns)),
        *(MDP.from_transitions(kind(columns), 0.9, [0]) for kind in (pl.DataFrame, pd.DataFrame)),
    ):
        assert_allclose(mdp.solve().q, expected, atol=1e-11)
    assert_allclose(MDP(np.float32(chances), rewards, 0.9, [0]).solve().q, expected, atol=1e-5)
    assert_array_equal(chances, kept)
    assert_array_equal(flat.toarray(), kept.reshape(15, 5))


def test_a_table_takes_labels_and_allows_only_the_actions_listed():
    rows = [
        ("home", "bus", (0, 1), 1.0),
        ("home", "walk", "work", 0.5),
        ("home", "walk", "home", 0.5),
        ((0, 1), "walk", "work", 1.0),
    ]
    mdp = MDP.from_transitions(rows, 0.5, terminal=["work"], state_rewards={"work": 12})
    assert mdp.solve().frame().rows() == [
        ("home", pytest.approx(4), "walk", 3, pytest.approx(4)),
        ("(0, 1)", 6, "walk", -np.inf, 6),
        ("work", 12, None, 12, 12),
    ]
    assert_allclose(mdp.policy_values({"home": "bus", (0, 1): "walk"}), [3, 6, 12])
    with pytest.raises(SteepestError, match="not allowed"):
        mdp.policy_values("bus")
    with pytest.raises(SteepestError, match="'work' has no action"):
        MDP.from_transitions(rows, 0.5)


def test_a_random_policy_is_valued_as_the_gamblers_ruin(rover):
    assert_allclose(rover(1).policy_values(np.full((6, 2), 0.5)), np.linspace(100, 40, 6))


def test_toy_text_tables():
    pytest.importorskip("gymnasium")
    assert MDP.from_gymnasium("CliffWalking-v1", 1).solve().values[36] == pytest.approx(-13)
    # Waiting in the top row is free, and so ties with crossing: the policy must still cross.
    lake = MDP.from_gymnasium("FrozenLake-v1", 1)
    assert lake.solve().values[0] == pytest.approx(14 / 17)
    assert lake.policy_values(lake.solve().policy)[0] == pytest.approx(14 / 17)
    assert np.flatnonzero(lake.terminal).tolist() == [5, 7, 11, 12, 15]
    dry = MDP.from_gymnasium("FrozenLake-v1", 0.9, is_slippery=False)
    assert dry.solve().values[0] == pytest.approx(0.9**5)
    with pytest.raises(SteepestError, match="no table"):
        MDP.from_gymnasium("CartPole-v1", 0.9)


def test_an_ending_transition_ends_though_its_state_goes_on():
    rows = [(0, "go", 1, 1.0, 20, True), (1, "go", 1, 1.0, 1, False)]
    assert_allclose(MDP.from_transitions(rows, 0.5).solve().values, [20, 2])


def test_a_long_random_walk_lasts_as_theory_says():
    states = 5000
    steps = walk(states, 0.5, np.ones((states, 2)), 1).solve().values
    assert_allclose(steps, np.arange(states) * np.arange(states)[::-1], rtol=1e-7, atol=1e-6)


@pytest.mark.parametrize("gamma", [0.9, 0.99999])
def test_large_processes_satisfy_the_bellman_equation_in_little_memory(gamma, monkeypatch):
    monkeypatch.delattr(bellman.linalg, "spilu")  # On scattered states it would take very long.
    states, rng = 20_000, np.random.default_rng(0)
    rows, successors = np.arange(6 * states) // 3, rng.integers(states, size=6 * states)
    scattered = sparse.csr_array((np.full(6 * states, 1 / 3), (rows, successors)))
    rewards = rng.random((states, 2))
    walk(3, 0, np.zeros(3), 0.5).solve()  # Compiles.
    tracemalloc.start()
    solution = MDP(scattered, rewards, gamma).solve()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    q = rewards + gamma * (scattered @ solution.values).reshape(states, 2)
    assert_allclose(q.max(1), solution.values, rtol=1e-11)
    assert peak < 100 * scattered.nnz


def test_news_of_a_far_end_arrives_in_few_rounds(monkeypatch):
    monkeypatch.setattr(bellman, "MAX_ROUNDS", 10)
    policy = walk(20_000, 0.4, -np.ones((20_000, 2)), 0.99999).solve().policy
    assert_array_equal(policy[1:-1], np.arange(1, 19_999) >= 10_000)


STAY = np.eye(2)[:, None, :]
LOOP = [("a", "stay", "a", 1, 1), ("a", "leave", "b", 1, 0)]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: MDP(STAY * 0.9, [0, 1], 0.5), "action 0 in state 0 sum to 0.9"),
        (lambda: MDP(STAY * [1, 0], [0, 1], 0.5), "list the state in terminal"),
        (lambda: MDP([[[1.5, -0.5]], [[0, 1]]], [0, 1], 0.5), "negative"),
        (lambda: MDP(STAY * np.nan, np.ones(2), 0.5), "sum to nan"),
        (lambda: MDP(STAY, [0, np.nan], 0.5), "in state 1 is nan"),
        (lambda: MDP(STAY, [0, 1, 2], 0.5), "rewards has shape"),
        (lambda: MDP(np.ones((3, 2, 2)) / 2, [0, 1], 0.5), "transpose"),
        (lambda: MDP(STAY, [0, 1], 1.1), "from 0 to 1"),
        (lambda: MDP(STAY, [0, 1], 0.5, [2]), "no state 2"),
        (lambda: MDP(STAY, [0, 1], 1), "from state 0 it never does"),
        (lambda: MDP(STAY, [0, 1], 1, [0]), "from state 1 it never does"),
        (lambda: MDP.from_transitions(LOOP, 1, ["b"]).solve(), "no limit"),
        (lambda: MDP.from_transitions(LOOP, 1, ["b"]).policy_values("stay"), "under this policy"),
        (lambda: MDP.from_transitions(LOOP, 1, ["b"]).policy_values("leav"), "mean 'leave'"),
        (lambda: MDP.from_transitions({"rewards": [1]}, 1), "mean 'reward'"),
        (lambda: MDP.from_transitions([(0, 0, 0, 1, 5, "False")], 0.5), "true or false"),
        (lambda: MDP.from_transitions([], 1), "Each transition needs"),
        (lambda: MDP(STAY, [0, 1], 0.5).policy_values([[0.5], [1]]), "sum to 1"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(SteepestError, match=message):
        make()


def test_a_saved_process_is_solved_without_the_extra(rover, tmp_path):
    steepest.save(rover(0.5), tmp_path / "rover.steepest")
    script = (
        "import sys; sys.modules.update(jax=None, gymnasium=None); import steepest;"
        "print(steepest.load(sys.argv[1]).policy_values('right')[3])"
    )
    command = [sys.executable, "-c", script, tmp_path / "rover.steepest"]
    assert float(subprocess.check_output(command)) == 10
