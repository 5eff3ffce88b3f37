"""Solve the Bellman equation Q(s, a) = R(s, a) + γ E[max Q(s′, a′)] on sparse tables.

Gauss-Seidel value iteration does most of the work. Where it converges slowly (γ near 1, long paths
to an end), the greedy policy is evaluated exactly, as in policy iteration. A process with no end
first gets MacQueen's extrapolation. Memory stays within a fixed multiple of the transitions.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from steepest.core.errors import SteepestError
from steepest.core.jit.kernels import inlined, kernel
from steepest.core.threads import map_threads, row_blocks, serial_blas

TOLERANCE = 1e-13  # The Bellman equation's largest error, as a share of the largest value.
SWEEPS_PER_ROUND = 20
MAX_ROUNDS = 1000
MAX_REWARD = 1e250
_MAX_DIRECT_STATES = 1000  # Up to here, a policy is evaluated by an exact LU factorisation.
_BLOCK_TRANSITIONS = 200_000

CSRArrays = tuple[np.ndarray, np.ndarray, np.ndarray]  # indptr, indices and data, for kernels.


class MDPTables(NamedTuple):
    """Row ``s · actions + a`` of ``transitions`` has the probability of each next state.

    ``may_end`` (states, actions) marks the rows that can end the process instead, and so sum to
    less than 1. ``rewards`` are expected rewards, and -inf for an action that is not allowed.
    """

    transitions: sparse.csr_array
    rewards: np.ndarray
    may_end: np.ndarray
    gamma: float

    def q(self, values: np.ndarray) -> np.ndarray:
        q = (self.transitions @ (self.gamma * values)).reshape(self.rewards.shape)
        q += self.rewards
        return q

    def _check_loaded(self) -> None:
        transitions, rewards, may_end, gamma = self
        if not (
            rewards.ndim == 2
            and rewards.size
            and rewards.dtype == transitions.dtype == np.float64
            and transitions.shape == (rewards.size, len(rewards))
            and (may_end.shape, may_end.dtype) == (rewards.shape, bool)
        ):
            raise SteepestError("its tables do not fit each other")
        allowed = rewards != -np.inf
        totals = (transitions @ np.ones(len(rewards))).reshape(rewards.shape)
        if not (
            0 <= gamma <= 1
            and allowed.any(1).all()
            and (np.abs(rewards[allowed]) < MAX_REWARD).all()
            and (transitions.data >= 0).all()
            and (totals <= 1 + 1e-9).all()
            and (totals[allowed & ~may_end] >= 1 - 1e-9).all()
            and (gamma < 1 or proper_policy(self, allowed).min() >= 0)
        ):
            raise SteepestError("its tables are not those of a decision process")


def optimal_values(tables: MDPTables) -> np.ndarray:
    """V of the best policy. It starts at a lower bound, from which rewards propagate fastest."""
    transitions, rewards, may_end, gamma = tables
    arrays = (transitions.indptr, transitions.indices, transitions.data)
    if gamma < 1:
        values = np.full(len(rewards), min(rewards.max(1).min(), 0) / (1 - gamma))
        if not may_end.any():
            values = _extrapolate(tables, values)
    else:
        values = policy_values(tables, proper_policy(tables, rewards > -np.inf))
    change, has_solved = np.inf, gamma == 1
    for round_index in range(MAX_ROUNDS):
        previous_change = change
        for sweep in range(SWEEPS_PER_ROUND):
            if (change := _sweep(arrays, rewards, gamma, values, sweep % 2)) <= TOLERANCE:
                return values
        # Exact evaluation costs about ten rounds. Use it if ten at this rate would not converge.
        if round_index % 2 and change * min(change / previous_change, 1) ** 10 > TOLERANCE:
            policy = greedy_policy(tables, tables.q(values))
            # Where no reward has propagated yet all actions tie, so first head for an end.
            if not has_solved:
                ending_policy = proper_policy(tables, rewards > -np.inf)
                policy, has_solved = np.where(ending_policy >= 0, ending_policy, policy), True
            values = np.maximum(values, policy_values(tables, policy, values))
    raise SteepestError(
        f"The values did not settle in {MAX_ROUNDS * SWEEPS_PER_ROUND:,} sweeps. Use a lower gamma."
    )


def _extrapolate(tables: MDPTables, values: np.ndarray) -> np.ndarray:
    """Raise a lower bound on the values by MacQueen's bound, while that converges quickly.

    If a sweep adds at least c to every value, the later ones will add γc + γ²c + …, and that can
    be added at once. The remaining error shrinks at the chain's mixing rate, even for γ near 1.
    Between sweeps over all actions come cheaper ones under the greedy policy, as in modified policy
    iteration.
    """
    transitions, rewards, _, gamma = tables
    arrays = (transitions.indptr, transitions.indices, transitions.data)
    policy, next_values, offset = np.zeros(len(values), np.intp), np.empty_like(values), 0.0
    blocks = row_blocks(len(values), max(1, len(values) * _BLOCK_TRANSITIONS // transitions.nnz))

    def sweep(improve_policy: bool) -> tuple[float, float]:
        """One backup of all states. Returns the span of their gains, and its tolerance."""
        nonlocal values, next_values, offset
        operands = (arrays, rewards, gamma, values, offset, policy)
        results = map_threads(
            lambda block: _backup(*operands, improve_policy, block.start, block.stop, next_values),
            blocks,
        )
        min_gains, max_gains, largest = zip(*results, strict=True)
        values, next_values, offset = next_values, values, min(min_gains) * gamma / (1 - gamma)
        return max(max_gains) - min(min_gains), 0.1 * TOLERANCE * max(largest)

    for _ in range(MAX_ROUNDS):
        spread, tolerance = sweep(improve_policy=True)
        if spread <= tolerance:
            break
        for _ in range(SWEEPS_PER_ROUND):
            if (remaining := sweep(improve_policy=False)[0]) <= max(0.001 * spread, tolerance):
                break
        if remaining > 0.25 * spread:
            break
    return values + offset


@inlined
def _expected_value(transitions: CSRArrays, row: int, values: np.ndarray) -> float:
    indptr, successors, probabilities = transitions
    total = 0.0
    for entry in range(np.uintp(indptr[row]), np.uintp(indptr[row + 1])):
        total += probabilities[entry] * values[np.uintp(successors[entry])]
    return total


@kernel(allocates=False)
def _backup(
    transitions: CSRArrays,
    rewards: np.ndarray,
    gamma: float,
    values: np.ndarray,
    offset: float,
    policy: np.ndarray,
    improve_policy: bool,
    first: int,
    last: int,
    out: np.ndarray,
) -> tuple[float, float, float]:
    """Q of the policy's action, or of the best, for V = ``values + offset``.

    Returns the smallest and the largest gain of a state, and the largest absolute value.
    """
    actions, min_gain, max_gain, largest = rewards.shape[1], np.inf, -np.inf, 0.0
    for state in range(first, last):
        best, best_action = -np.inf, policy[state]
        first_action = 0 if improve_policy else best_action
        for action in range(first_action, actions if improve_policy else best_action + 1):
            expected = _expected_value(transitions, state * actions + action, values)
            q = rewards[state, action] + gamma * (expected + offset)
            if q > best:
                best, best_action = q, action
        out[state], policy[state], gain = best, best_action, best - (values[state] + offset)
        min_gain, max_gain = min(min_gain, gain), max(max_gain, gain)
        largest = max(largest, abs(best))
    return min_gain, max_gain, largest


@kernel(allocates=False)
def _sweep(
    transitions: CSRArrays, rewards: np.ndarray, gamma: float, values: np.ndarray, backwards: int
) -> float:
    """V(s) ← max Q(s, a), in place. Gives the largest change, as a share of the largest value."""
    states, actions = rewards.shape
    change, largest = 0.0, 1e-300
    for position in range(states):
        state = states - 1 - position if backwards else position
        best = -np.inf
        for action in range(actions):
            expected = _expected_value(transitions, state * actions + action, values)
            best = max(best, rewards[state, action] + gamma * expected)
        change, largest = max(change, abs(best - values[state])), max(largest, abs(best))
        values[state] = best if abs(best) > 1e-290 else 0.0  # Subnormal numbers are very slow.
    return change / largest


def greedy_policy(tables: MDPTables, q: np.ndarray) -> np.ndarray:
    """With γ = 1, a loop that earns nothing can tie with ending, so ties go towards an end."""
    if tables.gamma < 1:
        return q.argmax(1)
    for rounding in (1e-12, 1e-8):
        values = q.max(1, keepdims=True)
        ties = q >= values - rounding * np.abs(values).max()
        if (policy := proper_policy(tables, ties)).min() >= 0:
            return policy
    raise SteepestError(
        "With gamma = 1 the return has no limit: a loop that never ends keeps earning rewards. "
        "Use a gamma below 1, or take the reward out of the loop."
    )


def proper_policy(tables: MDPTables, allowed: np.ndarray) -> np.ndarray:
    """A policy of ``allowed`` actions that ends with probability 1; -1 where none can end."""
    states, actions = allowed.shape
    rows = np.flatnonzero(allowed)
    transitions = tables.transitions if allowed.all() else tables.transitions[rows]
    row_states, may_end = rows // actions, tables.may_end.ravel()[rows]
    if not may_end.any():
        return np.full(states, -1)
    indptr = transitions.indptr[np.searchsorted(row_states, np.arange(states + 1))]
    reverse_graph = sparse.csr_array(
        (transitions.data, transitions.indices, indptr), (states, states)
    ).T
    exits = np.unique(row_states[may_end])
    distance = csgraph.dijkstra(reverse_graph, indices=exits, unweighted=True, min_only=True) + 1

    # Any action that can reduce the distance is proper. Take the least expected distance of those.
    nearest = np.zeros(len(rows))
    has_successors = np.diff(transitions.indptr) > 0
    nearest[has_successors] = np.minimum.reduceat(
        distance[transitions.indices], transitions.indptr[:-1][has_successors]
    )
    closer = may_end | (nearest < distance[row_states])
    expected = np.full(allowed.shape, np.inf)
    expected.ravel()[rows[closer]] = (transitions @ np.minimum(distance, states))[closer]
    return np.where(np.isfinite(distance), expected.argmin(1), -1)


def policy_values(
    tables: MDPTables, policy: np.ndarray, guess: np.ndarray | None = None
) -> np.ndarray:
    """Solve V = R + γ P V, for an action in each state or for a matrix of action probabilities."""
    states, actions = tables.rewards.shape
    if policy.ndim == 1:
        rows = np.arange(states) * actions + policy
        transitions, rewards = tables.transitions[rows], tables.rewards.ravel()[rows]
    else:
        rows = np.flatnonzero(policy)
        policy_matrix = sparse.csr_array(
            (policy.ravel()[rows], (rows // actions, rows)), (states, policy.size)
        )
        transitions = policy_matrix @ tables.transitions
        rewards = policy_matrix @ tables.rewards.ravel()
    system = sparse.eye_array(states, format="csr") - tables.gamma * transitions
    if not (scale := np.abs(rewards).max()):
        return np.zeros(states)
    with serial_blas():  # Sums in one order, on any number of threads.
        start = np.zeros(states) if guess is None else guess / scale
        return scale * _solve(system, rewards / scale, start)


def _solve(system: sparse.csr_array, rewards: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Solve a policy's linear system by BiCGSTAB with iterative refinement, starting at ``values``.

    That is fast when the states mix fast. Chains and grids do not, but they factorise with little
    fill, so an incomplete LU preconditioner is added once the residual falls slowly.
    """
    if len(rewards) <= _MAX_DIRECT_STATES:
        return linalg.spsolve(system, rewards)
    preconditioner, residual = None, rewards - system @ values
    for _ in range(100):
        error = np.abs(residual).max()
        if error <= 0.1 * TOLERANCE * np.abs(values).max():
            return values
        with np.errstate(all="ignore"):
            step = linalg.bicgstab(
                system, residual / error, rtol=1e-8, maxiter=150, M=preconditioner
            )[0]
            trial = values + error * step
            trial_residual = rewards - system @ trial
        reduction = np.abs(trial_residual).max() / error
        if reduction < 1:
            values, residual = trial, trial_residual
        if not reduction < 0.01 and np.abs(residual).max() <= TOLERANCE * np.abs(values).max():
            break
        if not reduction < 0.01 and preconditioner is None:
            factors = linalg.spilu(
                system.tocsc(),
                1e-9,
                20,
                permc_spec="MMD_AT_PLUS_A",
                diag_pivot_thresh=0,
                options={"SymmetricMode": True},
                panel_size=1,
                relax=1,
            )
            preconditioner = linalg.LinearOperator(system.shape, factors.solve, dtype=float)
        elif not reduction < 1:
            break
    if np.abs(residual).max() <= 1e3 * TOLERANCE * np.abs(values).max():  # Rounding allows no more.
        return values
    raise SteepestError("The values did not settle. Use a gamma further below 1.")
