"""Markov decision processes whose rules are known, and so can be solved exactly."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypedDict, cast

import numpy as np
from scipy import sparse

from steepest.core.errors import SteepestError, require_extra
from steepest.rl import bellman
from steepest.rl.transitions import (
    TOLERANCE,
    Names,
    as_rows,
    check_chances,
    check_gamma,
    expected_rewards,
    floats,
    from_table,
    mask_of,
    named,
    positions,
    table_of,
)


def discounted_return(rewards: Any, gamma: float) -> float:
    """R₁ + γR₂ + γ²R₃ + …"""
    check_gamma(gamma)
    rewards = floats("rewards", rewards)
    if rewards.ndim != 1 or not np.isfinite(rewards).all():
        raise SteepestError("rewards must be a list of finite numbers, one for each step.")
    return float(rewards @ float(gamma) ** np.arange(len(rewards)))


@dataclass
class Solution:
    """``q`` is (states, actions); ``values`` and ``policy`` have an entry for each state.

    ``policy`` holds the best actions by name. Its entry for a terminal state means nothing.
    """

    q: np.ndarray
    values: np.ndarray
    policy: np.ndarray
    terminal: np.ndarray
    states: Names
    actions: Names

    def frame(self) -> Any:
        """A Polars frame with a row for each state: its value, best action and Q."""
        import polars as pl

        def column(names: Names) -> pl.Series:
            plain = all(isinstance(name, int) for name in names)
            return pl.Series(names if plain else list(map(str, names)))

        best = column(self.actions)[self._best()].scatter(np.flatnonzero(self.terminal), None)
        q = {f"Q({action})": self.q[:, at] for at, action in enumerate(self.actions)}
        return pl.DataFrame(
            {"state": column(self.states), "value": self.values, "action": best} | q
        )

    def chart(self, columns: int | None = None, title: str = "Values and best actions") -> Any:
        """The states as cells, ``columns`` to a row, each with its value and best action."""
        from steepest.report.decisions import StateGrid

        best = [None if end else at for at, end in zip(self._best(), self.terminal, strict=True)]
        return StateGrid(title, self.states, self.actions, self.values, best, self.q, columns)

    def _best(self) -> np.ndarray:
        return positions("action", self.policy, self.actions)


class _SavedMDP(TypedDict):
    states: list[Any] | None
    actions: list[Any] | None
    terminal: np.ndarray
    moves: sparse.csr_array
    rewards: np.ndarray
    ends: np.ndarray
    gamma: float


class MDP:
    """States, actions, chance transitions, rewards and a discount.

    Parameters
    ----------
    transitions
        ``transitions[s, a, s′]`` is the chance that action a leads from s to s′. Give an array, a
        sparse matrix with the row ``s · actions + a``, or a list of one for each action.
    rewards
        R(s), paid for the state that the agent is in; R(s, a); or R(s, a, s′), in any form that
        ``transitions`` can take.
    gamma
        The discount, from 0 to 1. With 1, only policies that surely end are considered.
    terminal
        The states where the process ends, as a list or a mask. Their transitions are ignored.
        There Q = R(s), or 0 if rewards are paid for actions.
    states, actions
        Names, in order. The default is 0, 1, 2, ...
    allowed
        A mask (states, actions) of the actions that can be taken. The others have Q = -inf.
    """

    def __init__(
        self,
        transitions: Any,
        rewards: Any,
        gamma: float,
        terminal: Any = (),
        *,
        states: Sequence[Any] | None = None,
        actions: Sequence[Any] | None = None,
        allowed: Any = None,
    ) -> None:
        moves = as_rows("transitions", transitions)
        shape = (moves.shape[1], moves.shape[0] // moves.shape[1])
        self.states, self.actions = (
            named("states", states, shape[0]),
            named("actions", actions, shape[1]),
        )
        self.terminal = mask_of(terminal, self.states)
        expected = expected_rewards(rewards, moves, self.terminal)
        self._build(moves, np.zeros(shape), expected, gamma, allowed)

    @classmethod
    def from_transitions(
        cls, table: Any, gamma: float, terminal: Any = (), state_rewards: Any = None
    ) -> "MDP":
        """From the transitions that can happen, as a frame or a dict of columns, or rows of tuples.

        The columns are ``state``, ``action``, ``next_state``, ``probability``, and optionally
        ``reward`` and ``terminated``. States and actions may be any labels, and an action that a
        state does not list is not allowed there. ``state_rewards`` maps states to R(s).
        """
        self = cls.__new__(cls)
        self.states, self.actions, moves, ending, rewards, listed = from_table(table)
        self.terminal = mask_of(terminal, self.states)
        # A state that the table only ever ends in needs no actions.
        entered = np.bincount(moves.indices, minlength=len(self.states)) > 0
        self.terminal |= ~listed.any(1) & ~entered
        rewards[self.terminal] = 0
        if state_rewards:
            paid = floats("state_rewards", list(state_rewards.values()))
            rewards[positions("state", list(state_rewards), self.states)] += paid[:, None]
        self._build(moves, ending, rewards, gamma, listed)
        return self

    @classmethod
    def from_gymnasium(cls, env: Any, gamma: float, **options: Any) -> "MDP":
        """From the table ``P`` of a toy-text environment, or of its id made with ``options``."""
        if isinstance(env, str):
            require_extra("neural", "Making an environment from its id", "gymnasium")
            from steepest.rl.environments import make_env

            env = make_env(env, options, None)
        self = cls.from_transitions(table_of(env), gamma)
        tables = self._tables
        idle = (np.diff(tables.moves.indptr) == 0).reshape(tables.rewards.shape)
        self.terminal = (idle & (tables.rewards == 0)).all(1)
        return self

    def _build(
        self,
        moves: sparse.csr_array,
        ending: np.ndarray,
        rewards: np.ndarray,
        gamma: float,
        allowed: Any,
    ) -> None:
        """``ending`` is the chance of the transitions that end it all, which ``moves`` lacks."""
        check_gamma(gamma)
        allowed = np.ones(rewards.shape, bool) if allowed is None else np.array(allowed, bool)
        if allowed.shape != rewards.shape:
            raise SteepestError(f"allowed has shape {allowed.shape}; expected {rewards.shape}.")
        allowed[self.terminal] = True
        if (stuck := ~allowed.any(1)).any():
            raise SteepestError(
                f"State {self.states[int(stuck.argmax())]!r} has no action. "
                "Give it one, or list it in terminal."
            )
        if (bad := allowed & ~(np.abs(rewards) < 1e250)).any():
            state, action = np.argwhere(bad)[0]
            raise SteepestError(
                f"The reward for action {self.actions[action]!r} in state {self.states[state]!r} "
                f"is {rewards[state, action]}. Rewards must be finite; allowed= forbids actions."
            )
        used = allowed & ~self.terminal[:, None]
        if not used.all():
            moves.data[np.repeat(~used.ravel(), np.diff(moves.indptr))] = 0
        moves.eliminate_zeros()
        totals = check_chances(moves, ending, used, self.states, self.actions)
        # Rounded chances, such as 0.3333333, would otherwise act as a discount or as interest.
        if (np.abs(totals - 1)[used] > 1e-14).any():
            moves.data /= np.repeat(totals.ravel(), np.diff(moves.indptr))
        rewards[~allowed] = -np.inf
        ends = allowed & ((ending > 0) | self.terminal[:, None])
        self._tables = bellman.Tables(moves, rewards, ends, float(gamma))
        self._check_ends(
            allowed, "whatever is done there", "List the states that end it in terminal"
        )

    @property
    def gamma(self) -> float:
        return self._tables.gamma

    def solve(self) -> Solution:
        """Q, the values and the best policy."""
        values = bellman.best_values(self._tables)
        q = self._tables.q(values)
        policy = bellman.best_policy(self._tables, q)
        if not isinstance(self.actions, range):
            policy = np.fromiter(self.actions, object)[policy]
        return Solution(q, q.max(1), policy, self.terminal, self.states, self.actions)

    def policy_values(self, policy: Any) -> np.ndarray:
        """The expected return from each state under ``policy``.

        That is one action for all states, an action for each (a list, or a dict by state), or a
        matrix (states, actions) of chances.
        """
        chances = self._chances_of(policy)
        if (forbidden := (chances > 0) & (self._tables.rewards == -np.inf)).any():
            state, action = np.argwhere(forbidden)[0]
            raise SteepestError(
                f"The policy takes action {self.actions[action]!r} in state "
                f"{self.states[state]!r}, where it is not allowed."
            )
        self._check_ends(chances > 0, "under this policy", "Use a policy that ends")
        return bellman.policy_values(self._tables, chances)

    def discounted_return(self, rewards: Any) -> float:
        """R₁ + γR₂ + γ²R₃ + …, with this process's γ."""
        return discounted_return(rewards, self.gamma)

    def to_env(self, start: Any = None) -> Any:
        """A Gymnasium environment with the same Q, whose observations are the states' numbers.

        Episodes begin at ``start``, or by default at any state that is not terminal.
        """
        require_extra("neural", "An environment", "gymnasium")
        from steepest.rl.simulation import Simulation

        starts = (
            np.flatnonzero(~self.terminal)
            if start is None
            else positions("state", [start], self.states)
        )
        return Simulation(self._tables, starts)

    def describe(self) -> dict[str, Any]:
        sizes = {"states": len(self.states), "actions": len(self.actions)}
        return sizes | {"transitions": self._tables.moves.nnz, "gamma": self.gamma}

    def __repr__(self) -> str:
        return (
            f"MDP({len(self.states):,} states, {len(self.actions):,} actions, γ = {self.gamma:g})"
        )

    def _chances_of(self, policy: Any) -> np.ndarray:
        shape = self._tables.rewards.shape
        if isinstance(policy, dict):
            policy = self._listed(policy)
        elif np.isscalar(policy) or (isinstance(policy, tuple) and policy in self.actions):
            policy = [policy] * shape[0]
        if len(policy) != shape[0]:
            raise SteepestError(f"The policy has {len(policy):,} entries for {shape[0]:,} states.")
        if isinstance(policy[0], list | np.ndarray):
            chances = floats("policy", policy).copy()
            if chances.shape != shape:
                raise SteepestError(f"The policy has shape {chances.shape}; expected {shape}.")
            chances[self.terminal] = 1 / shape[1]
            if not ((chances >= 0).all() and (abs(chances.sum(1) - 1) <= TOLERANCE).all()):
                raise SteepestError("In each state, the policy's probabilities must sum to 1.")
            return chances / chances.sum(1, keepdims=True)
        chosen = positions("action", policy, self.actions)
        return (chosen[:, None] == np.arange(shape[1])).astype(float)

    def _listed(self, policy: dict[Any, Any]) -> list[Any]:
        positions("state", list(policy), self.states)
        for state, is_terminal in zip(self.states, self.terminal, strict=True):
            if not is_terminal and state not in policy:
                raise SteepestError(f"The policy has no action for state {state!r}.")
        return [policy.get(state, self.actions[0]) for state in self.states]

    def _check_ends(self, allowed: np.ndarray, when: str, remedy: str) -> None:
        if self.gamma == 1 and (stuck := bellman.towards_an_end(self._tables, allowed) < 0).any():
            raise SteepestError(
                f"With gamma = 1 the process must end, but from state "
                f"{self.states[int(stuck.argmax())]!r} it never does, {when}. "
                f"{remedy}, or use a gamma below 1."
            )

    def __getstate__(self) -> _SavedMDP:
        names = {"states": self.states, "actions": self.actions}
        listed = {key: None if isinstance(one, range) else list(one) for key, one in names.items()}
        return cast(_SavedMDP, listed | {"terminal": self.terminal} | self._tables._asdict())

    def __setstate__(self, state: dict[str, Any]) -> None:
        moves, rewards, ends, gamma = (state[name] for name in bellman.Tables._fields)
        check_gamma(gamma)
        if not (
            isinstance(moves, sparse.csr_array)
            and moves.shape == (rewards.size, len(rewards))
            and rewards.shape == ends.shape
            and state["terminal"].shape == (len(rewards),)
        ):
            raise SteepestError("its tables do not fit each other")
        self._tables, self.terminal = bellman.Tables(moves, rewards, ends, gamma), state["terminal"]
        self.states = named("states", state["states"], rewards.shape[0])
        self.actions = named("actions", state["actions"], rewards.shape[1])
