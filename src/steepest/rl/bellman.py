"""Solve the Bellman equation Q(s, a) = R(s, a) + γ E[max Q(s′, a′)] on sparse tables.

Sweeps of value iteration do the work. Where they crawl (γ near 1, long ways to an end), the greedy
policy's values are solved for directly, as in policy iteration. A process with no end first gets
MacQueen's extrapolation. Nothing here holds more than a fixed multiple of the transitions.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from steepest.core.errors import SteepestError
from steepest.core.jit.kernels import inlined, kernel
from steepest.core.threads import map_threads, row_blocks, serial_blas

TOLERANCE = 1e-13  # The Bellman equation's largest error, as a share of the largest value.
SWEEPS = 20
MOST_ROUNDS = 1000
DIRECT_STATES = 1000
BLOCK_MOVES = 200_000


class Tables(NamedTuple):
    """Row ``s · actions + a`` of ``moves`` has the chance of going on to each state.

    ``ends`` (states, actions) marks the rows that have a chance of ending instead. ``rewards`` are
    expected rewards, and -inf for an action that is not allowed.
    """

    moves: sparse.csr_array
    rewards: np.ndarray
    ends: np.ndarray
    gamma: float

    def q(self, values: np.ndarray) -> np.ndarray:
        q = (self.moves @ (self.gamma * values)).reshape(self.rewards.shape)
        q += self.rewards
        return q


def best_values(tables: Tables) -> np.ndarray:
    """The values of the best policy. They start too low and rise, which spreads news fastest."""
    moves, rewards, ends, gamma = tables
    arrays = (moves.indptr, moves.indices, moves.data, rewards)
    if gamma < 1:
        values = np.full(len(rewards), min(rewards.max(1).min(), 0) / (1 - gamma))
        if not ends.any():
            values = _extrapolated(tables, values)
    else:
        values = policy_values(tables, towards_an_end(tables, rewards > -np.inf))
    change, solved = np.inf, gamma == 1
    for turn in range(MOST_ROUNDS):
        before = change
        for sweep in range(SWEEPS):
            if (change := _sweep(*arrays, gamma, values, sweep % 2)) <= TOLERANCE:
                return values
        # At the present pace, would ten more rounds fall short? A direct solution costs as much.
        if turn % 2 and change * min(change / before, 1) ** 10 > TOLERANCE:
            policy = best_policy(tables, tables.q(values))
            if not solved:  # States that no news has reached have only ties to choose from.
                homeward = towards_an_end(tables, rewards > -np.inf)
                policy, solved = np.where(homeward >= 0, homeward, policy), True
            values = np.maximum(values, policy_values(tables, policy, values))
    raise SteepestError(
        f"The values did not settle in {MOST_ROUNDS * SWEEPS:,} sweeps. Use a lower gamma."
    )


def _extrapolated(tables: Tables, values: np.ndarray) -> np.ndarray:
    """Raise values that are too low, for as long as that goes fast.

    If a sweep adds at least c to every value, the later ones will add γc + γ²c + …, and that can
    be added at once. What is left fades as the states mix, however near to 1 γ is. Between sweeps
    over all actions come cheaper ones over the greedy policy's, as in modified policy iteration.
    """
    moves, rewards, _, gamma = tables
    policy, later, lift = np.zeros(len(values), np.intp), np.empty_like(values), 0.0
    blocks = row_blocks(len(values), max(1, len(values) * BLOCK_MOVES // moves.nnz))

    def sweep(improves: bool) -> tuple[float, float]:
        """The spread of the gains, and the spread that is as good as none."""
        nonlocal values, later, lift
        given = (moves.indptr, moves.indices, moves.data, rewards, gamma, values, lift, policy)
        found = map_threads(lambda b: _backup(*given, improves, b.start, b.stop, later), blocks)
        least, most, largest = zip(*found, strict=True)
        values, later, lift = later, values, min(least) * gamma / (1 - gamma)
        return max(most) - min(least), 0.1 * TOLERANCE * max(largest)

    for _ in range(MOST_ROUNDS):
        spread, none = sweep(improves=True)
        if spread <= none:
            break
        for _ in range(SWEEPS):
            if (left := sweep(improves=False)[0]) <= max(0.001 * spread, none):
                break
        if left > 0.25 * spread:
            break
    return values + lift


@inlined
def _expected(
    starts: np.ndarray, successors: np.ndarray, chances: np.ndarray, row: int, values: np.ndarray
) -> float:
    total = 0.0
    for move in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
        total += chances[move] * values[np.uintp(successors[move])]
    return total


@kernel(allocates=False)
def _backup(
    starts: np.ndarray,
    successors: np.ndarray,
    chances: np.ndarray,
    rewards: np.ndarray,
    gamma: float,
    values: np.ndarray,
    lift: float,
    policy: np.ndarray,
    improves: bool,
    first: int,
    last: int,
    out: np.ndarray,
) -> tuple[float, float, float]:
    """Q of the policy's action, or of the best, for V = ``values + lift``.

    Gives the least and the most that a state gains, and the largest value.
    """
    actions, least, most, largest = rewards.shape[1], np.inf, -np.inf, 0.0
    for state in range(first, last):
        best, kept = -np.inf, policy[state]
        for action in range(0 if improves else kept, actions if improves else kept + 1):
            expected = _expected(starts, successors, chances, state * actions + action, values)
            q = rewards[state, action] + gamma * (expected + lift)
            if q > best:
                best, kept = q, action
        out[state], policy[state], gain = best, kept, best - (values[state] + lift)
        least, most, largest = min(least, gain), max(most, gain), max(largest, abs(best))
    return least, most, largest


@kernel(allocates=False)
def _sweep(
    starts: np.ndarray,
    successors: np.ndarray,
    chances: np.ndarray,
    rewards: np.ndarray,
    gamma: float,
    values: np.ndarray,
    backwards: int,
) -> float:
    """V(s) ← max Q(s, a), in place. Gives the largest change, as a share of the largest value."""
    states, actions = rewards.shape
    change, largest = 0.0, 1e-300
    for at in range(states):
        state = states - 1 - at if backwards else at
        best = -np.inf
        for action in range(actions):
            expected = _expected(starts, successors, chances, state * actions + action, values)
            best = max(best, rewards[state, action] + gamma * expected)
        change, largest = max(change, abs(best - values[state])), max(largest, abs(best))
        values[state] = best if abs(best) > 1e-290 else 0.0  # Subnormal numbers are very slow.
    return change / largest


def best_policy(tables: Tables, q: np.ndarray) -> np.ndarray:
    """The greedy policy. With γ = 1, waiting can tie with winning: ties go towards an end."""
    if tables.gamma < 1:
        return q.argmax(1)
    for rounding in (1e-12, 1e-8):
        values = q.max(1, keepdims=True)
        ties = q >= values - rounding * np.abs(values).max()
        if (policy := towards_an_end(tables, ties)).min() >= 0:
            return policy
    raise SteepestError(
        "With gamma = 1 the return has no limit: a loop that never ends keeps earning rewards. "
        "Use a gamma below 1, or take the reward out of the loop."
    )


def towards_an_end(tables: Tables, allowed: np.ndarray) -> np.ndarray:
    """A policy that surely ends, of ``allowed`` actions; -1 for a state that has no way to end."""
    states, actions = allowed.shape
    rows = np.flatnonzero(allowed)
    moves = tables.moves if allowed.all() else tables.moves[rows]
    owners, ends = rows // actions, tables.ends.ravel()[rows]
    if not ends.any():
        return np.full(states, -1)
    starts = moves.indptr[np.searchsorted(owners, np.arange(states + 1))]
    backwards = sparse.csr_array((moves.data, moves.indices, starts), (states, states)).T
    exits = np.unique(owners[ends])
    distance = csgraph.dijkstra(backwards, indices=exits, unweighted=True, min_only=True) + 1

    # Any action that may come closer ends in time; the one that comes closest on average, sooner.
    nearest = np.zeros(len(rows))
    filled = np.diff(moves.indptr) > 0
    nearest[filled] = np.minimum.reduceat(distance[moves.indices], moves.indptr[:-1][filled])
    closer = ends | (nearest < distance[owners])
    expected = np.full(allowed.shape, np.inf)
    expected.ravel()[rows[closer]] = (moves @ np.minimum(distance, states))[closer]
    return np.where(np.isfinite(distance), expected.argmin(1), -1)


def policy_values(
    tables: Tables, policy: np.ndarray, guess: np.ndarray | None = None
) -> np.ndarray:
    """Solve V = R + γ P V, for an action in each state or for each action's chance there."""
    states, actions = tables.rewards.shape
    if policy.ndim == 1:
        rows = np.arange(states) * actions + policy
        moves, rewards = tables.moves[rows], tables.rewards.ravel()[rows]
    else:
        rows = np.flatnonzero(policy)
        mix = sparse.csr_array(
            (policy.ravel()[rows], (rows // actions, rows)), (states, policy.size)
        )
        moves, rewards = mix @ tables.moves, mix @ tables.rewards.ravel()
    system = sparse.eye_array(states, format="csr") - tables.gamma * moves
    if not (unit := np.abs(rewards).max()):
        return np.zeros(states)
    with serial_blas():  # Sums in one order, on any number of threads.
        start = np.zeros(states) if guess is None else guess / unit
        return unit * _solve(system, rewards / unit, start)


def _solve(system: sparse.csr_array, rewards: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Krylov steps suit states that mix fast. Those that mix slowly (chains, grids) factorise with
    little fill, so they get a factorisation of bounded size to steer the steps."""
    if len(rewards) <= DIRECT_STATES:
        return linalg.spsolve(system, rewards)
    steering, residual = None, rewards - system @ values
    for _ in range(100):
        error = np.abs(residual).max()
        if error <= 0.1 * TOLERANCE * np.abs(values).max():
            return values
        with np.errstate(all="ignore"):
            step = linalg.bicgstab(system, residual / error, rtol=1e-8, maxiter=150, M=steering)[0]
            trial = values + error * step
            left = rewards - system @ trial
        gain = np.abs(left).max() / error
        if gain < 1:
            values, residual = trial, left
        if not gain < 0.01 and np.abs(residual).max() <= TOLERANCE * np.abs(values).max():
            break
        if not gain < 0.01 and steering is None:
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
            steering = linalg.LinearOperator(system.shape, factors.solve, dtype=float)
        elif not gain < 1:
            break
    if np.abs(residual).max() <= 1e3 * TOLERANCE * np.abs(values).max():  # Rounding allows no more.
        return values
    raise SteepestError("The values did not settle. Use a gamma further below 1.")
