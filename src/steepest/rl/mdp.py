"""Markov decision processes whose rules are known, and so can be solved exactly."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from steepest.core.errors import SteepestError, require_extra
from steepest.core.settings import UsesDefaultSettings
from steepest.rl import bellman
from steepest.rl.transitions import (
    SUM_TOLERANCE,
    Names,
    check_gamma,
    check_names,
    check_probabilities,
    expected_rewards,
    gymnasium_table,
    indices_of,
    parse_table,
    terminal_mask,
    to_floats,
    to_transition_matrix,
)


def discounted_return(rewards: ArrayLike, gamma: float) -> float:
    """R₁ + γR₂ + γ²R₃ + …"""
    check_gamma(gamma)
    rewards = to_floats("rewards", rewards)
    if rewards.ndim != 1 or not np.isfinite(rewards).all():
        raise SteepestError("rewards must be a list of finite numbers, one for each step.")
    return float(rewards @ float(gamma) ** np.arange(len(rewards)))


@dataclass
class Solution:
    """The optimal Q, values and policy of an ``MDP``.

    Attributes
    ----------
    q : ndarray of shape (states, actions)
        The expected return of each action, if the best policy follows it.
    values : ndarray of shape (states,)
        Each state's largest Q.
    policy : ndarray of shape (states,)
        Each state's best action, by name. The entry for a terminal state means nothing.
    terminal : ndarray of bool
        Whether each state is terminal.
    states : sequence
        The states' names.
    actions : sequence
        The actions' names.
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
            are_integers = all(isinstance(name, int) for name in names)
            return pl.Series(names if are_integers else list(map(str, names)))

        best = column(self.actions)[self._action_indices()]
        best = best.scatter(np.flatnonzero(self.terminal), None)
        q = {f"Q({action})": self.q[:, index] for index, action in enumerate(self.actions)}
        return pl.DataFrame(
            {"state": column(self.states), "value": self.values, "action": best} | q
        )

    def chart(self, columns: int | None = None, title: str = "Values and best actions") -> Any:
        """The states as cells, ``columns`` to a row, each with its value and best action."""
        from steepest.report.state_grid import StateGrid

        best = [
            None if is_terminal else index
            for index, is_terminal in zip(self._action_indices(), self.terminal, strict=True)
        ]
        return StateGrid(title, self.states, self.actions, self.values, best, self.q, columns)

    def _action_indices(self) -> np.ndarray:
        return indices_of("action", self.policy, self.actions)


class MDP(UsesDefaultSettings):
    """States, actions, transition probabilities, rewards and a discount.

    Parameters
    ----------
    transitions : array-like, sparse matrix, or list of sparse matrices
        ``transitions[s, a, s′]`` is the probability that action a leads from s to s′. A sparse
        matrix has the row ``s · actions + a``; a list has one square matrix for each action.
    rewards : array-like, sparse matrix, or list of sparse matrices
        R(s), paid for the state that the agent is in; R(s, a); or R(s, a, s′), in any form that
        ``transitions`` can take.
    gamma : float
        The discount, from 0 to 1. With 1, only policies that surely end are considered.
    terminal : sequence of states, or boolean mask, default=()
        The states where the process ends. Their transitions are ignored. There Q = R(s), or 0 if
        rewards are paid for actions.
    states : sequence, default=None
        The states' names, in order. The default is 0, 1, 2, ...
    actions : sequence, default=None
        The actions' names, likewise.
    allowed : array-like of bool of shape (states, actions), default=None
        The actions that can be taken. The others have Q = -inf.

    Attributes
    ----------
    states : sequence
        The states' names.
    actions : sequence
        The actions' names.
    terminal : ndarray of bool
        Whether each state is terminal.
    gamma : float
        The discount.
    """

    terminal: np.ndarray
    # The names; or, if those are 0, 1, 2, ..., how many there are.
    _states: list[Any] | int
    _actions: list[Any] | int
    _tables: bellman.MDPTables

    def __init__(
        self,
        transitions: Any,
        rewards: Any,
        gamma: float,
        terminal: Any = (),
        *,
        states: Sequence[Any] | None = None,
        actions: Sequence[Any] | None = None,
        allowed: ArrayLike | None = None,
    ) -> None:
        matrix = to_transition_matrix("transitions", transitions)
        shape = (matrix.shape[1], matrix.shape[0] // matrix.shape[1])
        self._set_names(
            check_names("states", states, shape[0]), check_names("actions", actions, shape[1])
        )
        self.terminal = terminal_mask(terminal, self.states)
        expected = expected_rewards(rewards, matrix, self.terminal)
        self._build(matrix, np.zeros(shape), expected, gamma, allowed)

    @classmethod
    def from_transitions(
        cls,
        table: Any,
        gamma: float,
        terminal: Any = (),
        state_rewards: Mapping[Any, float] | None = None,
    ) -> "MDP":
        """From the transitions that can happen, as a frame or a dict of columns, or rows of tuples.

        The columns are ``state``, ``action``, ``next_state``, ``probability``, and optionally
        ``reward`` and ``terminated``. States and actions may be any labels, and an action that a
        state does not list is not allowed there. ``state_rewards`` maps states to R(s).
        """
        self = cls.__new__(cls)
        states, actions, transitions, end_probabilities, rewards, listed = parse_table(table)
        self._set_names(states, actions)
        self.terminal = terminal_mask(terminal, self.states)
        # A state that the table only ever ends in needs no actions.
        entered = np.bincount(transitions.indices, minlength=len(self.states)) > 0
        self.terminal |= ~listed.any(1) & ~entered
        rewards[self.terminal] = 0
        if state_rewards:
            amounts = to_floats("state_rewards", list(state_rewards.values()))
            rewards[indices_of("state", list(state_rewards), self.states)] += amounts[:, None]
        self._build(transitions, end_probabilities, rewards, gamma, listed)
        return self

    @classmethod
    def from_gymnasium(cls, env: Any, gamma: float, **options: Any) -> "MDP":
        """From the table ``P`` of a toy-text environment, or of its id made with ``options``."""
        if isinstance(env, str):
            require_extra("neural", "Making an environment from its id", "gymnasium")
            from steepest.rl.environments import make_env

            env = make_env(env, options, None)
        self = cls.from_transitions(gymnasium_table(env), gamma)
        tables = self._tables
        has_no_successor = (np.diff(tables.transitions.indptr) == 0).reshape(tables.rewards.shape)
        self.terminal = (has_no_successor & (tables.rewards == 0)).all(1)
        return self

    def _set_names(self, states: Names, actions: Names) -> None:
        self._states = states if isinstance(states, list) else len(states)
        self._actions = actions if isinstance(actions, list) else len(actions)

    def _build(
        self,
        transitions: sparse.csr_array,
        end_probabilities: np.ndarray,
        rewards: np.ndarray,
        gamma: float,
        allowed: ArrayLike | None,
    ) -> None:
        """``end_probabilities`` are those of ending the process, which ``transitions`` omit."""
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
        if (invalid := allowed & ~(np.abs(rewards) < bellman.MAX_REWARD)).any():
            state, action = np.argwhere(invalid)[0]
            raise SteepestError(
                f"The reward for action {self.actions[action]!r} in state {self.states[state]!r} "
                f"is {rewards[state, action]}. Rewards must be finite; allowed= forbids actions."
            )
        used = allowed & ~self.terminal[:, None]
        if not used.all():
            transitions.data[np.repeat(~used.ravel(), np.diff(transitions.indptr))] = 0
        transitions.eliminate_zeros()
        totals = check_probabilities(
            transitions, end_probabilities, used, self.states, self.actions
        )
        # Rounded probabilities, such as 0.3333333, would otherwise change the effective discount.
        if (np.abs(totals - 1)[used] > 1e-14).any():
            transitions.data /= np.repeat(totals.ravel(), np.diff(transitions.indptr))
        rewards[~allowed] = -np.inf
        may_end = allowed & ((end_probabilities > 0) | self.terminal[:, None])
        self._tables = bellman.MDPTables(
            transitions=transitions, rewards=rewards, may_end=may_end, gamma=float(gamma)
        )
        self._check_proper(
            allowed, "whatever is done there", "List the states that end it in terminal"
        )

    @property
    def states(self) -> Names:
        return self._states if isinstance(self._states, list) else range(self._states)

    @property
    def actions(self) -> Names:
        return self._actions if isinstance(self._actions, list) else range(self._actions)

    @property
    def gamma(self) -> float:
        return self._tables.gamma

    def solve(self) -> Solution:
        """Q, the values and the best policy."""
        values = bellman.optimal_values(self._tables)
        q = self._tables.q(values)
        policy = bellman.greedy_policy(self._tables, q)
        if not isinstance(self.actions, range):
            policy = np.fromiter(self.actions, object)[policy]
        return Solution(
            q=q,
            values=q.max(1),
            policy=policy,
            terminal=self.terminal,
            states=self.states,
            actions=self.actions,
        )

    def policy_values(self, policy: Any) -> np.ndarray:
        """The expected return from each state under ``policy``.

        That is one action for all states, an action for each (a list, or a dict by state), or a
        matrix (states, actions) of probabilities.
        """
        probabilities = self._policy_matrix(policy)
        if (forbidden := (probabilities > 0) & (self._tables.rewards == -np.inf)).any():
            state, action = np.argwhere(forbidden)[0]
            raise SteepestError(
                f"The policy takes action {self.actions[action]!r} in state "
                f"{self.states[state]!r}, where it is not allowed."
            )
        self._check_proper(probabilities > 0, "under this policy", "Use a policy that ends")
        return bellman.policy_values(self._tables, probabilities)

    def discounted_return(self, rewards: ArrayLike) -> float:
        """R₁ + γR₂ + γ²R₃ + …, with this process's γ."""
        return discounted_return(rewards, self.gamma)

    def to_env(self, start: Any = None) -> Any:
        """A Gymnasium environment with the same Q, whose observations are the states' numbers.

        Episodes begin at ``start``, or by default at any state that is not terminal.
        """
        require_extra("neural", "An environment", "gymnasium")
        from steepest.rl.simulation import MDPEnv

        starts = np.flatnonzero(~self.terminal)
        if start is not None:
            starts = indices_of("state", [start], self.states)
        return MDPEnv(self._tables, starts)

    def describe(self) -> dict[str, Any]:
        sizes = {"states": len(self.states), "actions": len(self.actions)}
        return sizes | {"transitions": self._tables.transitions.nnz, "gamma": self.gamma}

    def __repr__(self) -> str:
        return (
            f"MDP({len(self.states):,} states, {len(self.actions):,} actions, γ = {self.gamma:g})"
        )

    def _policy_matrix(self, policy: Any) -> np.ndarray:
        shape = self._tables.rewards.shape
        if isinstance(policy, dict):
            policy = self._policy_list(policy)
        elif np.isscalar(policy) or (isinstance(policy, tuple) and policy in self.actions):
            policy = [policy] * shape[0]
        if len(policy) != shape[0]:
            raise SteepestError(f"The policy has {len(policy):,} entries for {shape[0]:,} states.")
        if isinstance(policy[0], list | np.ndarray):
            probabilities = to_floats("policy", policy).copy()
            if probabilities.shape != shape:
                raise SteepestError(
                    f"The policy has shape {probabilities.shape}; expected {shape}."
                )
            probabilities[self.terminal] = 1 / shape[1]
            if not (
                (probabilities >= 0).all()
                and (abs(probabilities.sum(1) - 1) <= SUM_TOLERANCE).all()
            ):
                raise SteepestError("In each state, the policy's probabilities must sum to 1.")
            return probabilities / probabilities.sum(1, keepdims=True)
        chosen = indices_of("action", policy, self.actions)
        return (chosen[:, None] == np.arange(shape[1])).astype(float)

    def _policy_list(self, policy: dict[Any, Any]) -> list[Any]:
        indices_of("state", list(policy), self.states)
        for state, is_terminal in zip(self.states, self.terminal, strict=True):
            if not is_terminal and state not in policy:
                raise SteepestError(f"The policy has no action for state {state!r}.")
        return [policy.get(state, self.actions[0]) for state in self.states]

    def _check_proper(self, allowed: np.ndarray, when: str, remedy: str) -> None:
        if self.gamma == 1 and (stuck := bellman.proper_policy(self._tables, allowed) < 0).any():
            raise SteepestError(
                f"With gamma = 1 the process must end, but from state "
                f"{self.states[int(stuck.argmax())]!r} it never does, {when}. "
                f"{remedy}, or use a gamma below 1."
            )

    def _check_loaded(self) -> None:
        n_states, n_actions = self._tables.rewards.shape
        if not (
            (len(self.states), len(self.actions)) == (n_states, n_actions)
            and (self.terminal.shape, self.terminal.dtype) == ((n_states,), bool)
        ):
            raise SteepestError("its names do not fit its tables")
        for kind, names in (("states", self._states), ("actions", self._actions)):
            if isinstance(names, list):
                check_names(kind, names, len(names))

    def _try_out(self) -> None:
        """One Bellman backup. A whole ``solve`` can take minutes."""
        self._tables.q(np.zeros(len(self.states)))
