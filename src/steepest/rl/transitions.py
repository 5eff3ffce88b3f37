"""The forms in which people write a decision process, checked and turned into sparse rows."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from steepest.core.errors import SteepestError, did_you_mean
from steepest.core.jit.kernels import kernel
from steepest.core.validation import read_only

Names = Sequence[Any]
SUM_TOLERANCE = 1e-6  # For probabilities that should sum to 1. It allows for float32.
COLUMNS = ("state", "action", "next_state", "probability", "reward", "terminated")
_MAX_PAIRS = 500_000_000


def check_gamma(gamma: object) -> None:
    if not (isinstance(gamma, Real) and 0 <= float(gamma) <= 1):
        raise SteepestError(f"The discount gamma must be a number from 0 to 1; got {gamma!r:.60}.")


def to_floats(name: str, values: ArrayLike) -> np.ndarray:
    try:
        return np.asarray(values, np.float64)
    except (ValueError, TypeError):
        raise SteepestError(f"{name} must be numbers, in rows of equal length.") from None


def check_names(kind: str, names: Names | None, count: int) -> Names:
    if names is None:
        return range(count)
    names = names.tolist() if isinstance(names, np.ndarray) else list(names)
    if not len(set(names)) == len(names) == count:
        raise SteepestError(f"There are {count:,} {kind}: give as many names, all different.")
    return names


def indices_of(kind: str, wanted: Any, names: Names) -> np.ndarray:
    """Where each of ``wanted`` is among ``names``."""
    are_indices = isinstance(wanted, np.ndarray) and wanted.dtype.kind in "iu"
    if are_indices and isinstance(names, range) and ((wanted >= 0) & (wanted < len(names))).all():
        return wanted
    wanted = wanted.tolist() if isinstance(wanted, np.ndarray) else list(wanted)
    index_of = {} if isinstance(names, range) else {name: i for i, name in enumerate(names)}
    for label in wanted:
        if label not in (index_of or names):
            raise SteepestError(
                f"There is no {kind} {label!r}. {did_you_mean(label, names[:1000])}"
            )
    return np.array([index_of[label] for label in wanted] if index_of else wanted, np.intp)


def terminal_mask(terminal: Any, states: Names) -> np.ndarray:
    terminal = [terminal] if np.isscalar(terminal) else [] if terminal is None else terminal
    if len(terminal) == len(states) and isinstance(next(iter(terminal)), bool | np.bool_):
        return np.array(terminal, bool)
    mask = np.zeros(len(states), bool)
    mask[indices_of("state", terminal, states)] = True
    return mask


def _is_sparse(values: Any) -> bool:
    is_list = isinstance(values, list | tuple) and len(values) > 0
    return bool(sparse.issparse(values[0] if is_list else values))


def to_transition_matrix(name: str, values: Any) -> sparse.csr_array:
    """A new matrix (states · actions, states), from any form that ``MDP`` takes."""
    if not _is_sparse(values):
        values = to_floats(name, values)
    if isinstance(values, list | tuple):
        states = values[0].shape[0]
        if any(matrix.shape != (states, states) for matrix in values):
            raise SteepestError(f"Each action's {name} must be a square matrix of the same size.")
        order = np.arange(len(values) * states).reshape(len(values), states).T.ravel()
        rows = sparse.csr_array(sparse.vstack(values, "csr", np.float64))[order]
    elif values.ndim == 3 and values.shape[0] == values.shape[2] and min(values.shape):
        flat = values.reshape(-1, values.shape[2])
        rows = (
            sparse.csr_array(flat, dtype=np.float64, copy=True)
            if _is_sparse(flat)
            else _dense_to_csr(flat)
        )
    elif values.ndim == 2 and min(values.shape) and values.shape[0] % values.shape[1] == 0:
        rows = sparse.csr_array(values, dtype=np.float64, copy=True)
    else:
        hint = " For (actions, states, states), use .transpose(1, 0, 2)." * (values.ndim == 3)
        raise SteepestError(
            f"{name} has shape {values.shape}; expected (states, actions, states), or "
            f"(states · actions, states).{hint}"
        )
    return _with_int32_indices(rows)


def _dense_to_csr(matrix: np.ndarray) -> sparse.csr_array:
    """``csr_array(matrix)``, in a tenth of SciPy's time."""
    count = np.count_nonzero(matrix)
    index_dtype = np.int32 if count < 2**31 - 1 else np.int64
    values, columns = np.empty(count + 1), np.empty(count + 1, index_dtype)
    indptr = np.zeros(len(matrix) + 1, index_dtype)
    _fill_csr(read_only(np.ascontiguousarray(matrix)), values, columns, indptr)
    return sparse.csr_array((values[:-1], columns[:-1], indptr), matrix.shape)


@kernel(allocates=False)
def _fill_csr(
    matrix: np.ndarray, values: np.ndarray, columns: np.ndarray, starts: np.ndarray
) -> None:
    # Every entry is written, and a zero is then overwritten, which avoids a branch.
    count = 0
    for row in range(len(matrix)):
        for column in range(matrix.shape[1]):
            values[np.uintp(count)], columns[np.uintp(count)] = matrix[row, column], column
            count += matrix[row, column] != 0
        starts[row + 1] = count


def _with_int32_indices(rows: sparse.csr_array) -> sparse.csr_array:
    """32-bit indices, where they fit, take a quarter off the memory that each sweep reads."""
    if max(rows.nnz, *rows.shape) < 2**31:
        rows.indices, rows.indptr = (np.asarray(a, np.int32) for a in (rows.indices, rows.indptr))
    return rows


def expected_rewards(
    rewards: Any, transitions: sparse.csr_array, terminal: np.ndarray
) -> np.ndarray:
    """E[R | s, a] as a new matrix (states, actions), from any form that ``MDP`` takes."""
    states = transitions.shape[1]
    shape = (states, transitions.shape[0] // states)
    rewards = rewards if _is_sparse(rewards) else to_floats("rewards", rewards)
    given_shape = getattr(rewards, "shape", None)
    if given_shape == shape and sparse.issparse(rewards) and shape != transitions.shape:
        rewards = rewards.toarray()
    if isinstance(rewards, np.ndarray) and given_shape in ((states,), (states, 1)):
        return np.repeat(rewards.reshape(states, 1), shape[1], axis=1)
    if given_shape == shape and isinstance(rewards, np.ndarray):
        expected = np.array(rewards, np.float64, order="C")
    elif given_shape in (None, transitions.shape, (*shape, states)):
        if (by_transition := to_transition_matrix("rewards", rewards)).shape != transitions.shape:
            raise SteepestError("rewards and transitions must have matrices of the same shape.")
        expected = transitions.multiply(by_transition).sum(axis=1).reshape(shape)
    else:
        raise SteepestError(
            f"rewards has shape {given_shape}; expected {(states,)} for R(s), {shape} for R(s, a), "
            f"or {(*shape, states)} for R(s, a, s′)."
        )
    expected[terminal] = 0
    return expected


def check_probabilities(
    transitions: sparse.csr_array,
    end_probabilities: np.ndarray,
    used: np.ndarray,
    states: Names,
    actions: Names,
) -> np.ndarray:
    """Each action's total probability in each state, which must be 1 wherever ``used``."""
    totals = (transitions @ np.ones(transitions.shape[1])).reshape(used.shape) + end_probabilities
    first_negative = np.flatnonzero(transitions.data < 0)[:1]
    negative = np.searchsorted(transitions.indptr, first_negative, "right") - 1
    wrong = np.flatnonzero(used & ~(np.abs(totals - 1) <= SUM_TOLERANCE))
    for row in (*negative, *wrong[:1]):
        state, action = divmod(int(row), len(actions))
        problem = "include a negative one" if len(negative) else f"sum to {totals.flat[row]:.9g}"
        hint = " If the process ends there, list the state in terminal." * (not totals[state].any())
        raise SteepestError(
            f"The probabilities of action {actions[action]!r} in state {states[state]!r} "
            f"{problem}. They must be 0 or more, and sum to 1.{hint}"
        )
    return totals


class ParsedTransitions(NamedTuple):
    """The last three are (states, actions). ``listed`` marks the pairs that the table has."""

    states: Names
    actions: Names
    transitions: sparse.csr_array
    end_probabilities: np.ndarray
    rewards: np.ndarray
    listed: np.ndarray


def parse_table(table: Any) -> ParsedTransitions:
    columns = _columns(table)
    states, (state, successor) = _factorize(columns["state"], columns["next_state"])
    actions, (action,) = _factorize(columns["action"])
    shape = (len(states), len(actions))
    if (pairs := shape[0] * shape[1]) > _MAX_PAIRS:
        raise SteepestError(
            f"{shape[0]:,} states with {shape[1]:,} actions are over {_MAX_PAIRS:,} pairs. "
            "Give the actions of different states the same names."
        )
    row = state * len(actions) + action
    probability = to_floats("probability", columns["probability"])
    if (probability < 0).any():
        raise SteepestError(
            f"Row {(probability < 0).argmax()} of the table has a negative probability."
        )
    flags = np.asarray(columns.get("terminated", np.zeros(len(row), bool)))
    if not ((ended := flags == 1) | (flags == 0)).all():  # The text "False" would count as true.
        raise SteepestError("The column terminated must hold true or false, and no text or gaps.")
    weighted_rewards = probability * to_floats("reward", columns.get("reward", 0))
    end_probabilities, rewards, listed = (
        np.bincount(row, weights, pairs).reshape(shape)
        for weights in (probability * ended, weighted_rewards, None)
    )
    transitions = sparse.csr_array((probability * ~ended, (row, successor)), (pairs, len(states)))
    transitions.eliminate_zeros()
    return ParsedTransitions(
        states=states,
        actions=actions,
        transitions=_with_int32_indices(transitions),
        end_probabilities=end_probabilities,
        rewards=rewards,
        listed=listed > 0,
    )


def _columns(table: Any) -> dict[str, Any]:
    if isinstance(table, Mapping) or hasattr(table, "columns"):
        names = list(table if isinstance(table, Mapping) else table.columns)
        for name in names:  # A misspelt reward would otherwise count as 0.
            if name not in COLUMNS:
                raise SteepestError(f"Unknown column {name!r}. {did_you_mean(name, COLUMNS)}")
        columns = {name: table[name] for name in names}
    else:
        rows = list(table)
        is_rectangular = len({len(row) for row in rows}) == 1 and len(rows[0]) <= len(COLUMNS)
        columns = (
            dict(zip(COLUMNS, zip(*rows, strict=True), strict=False)) if is_rectangular else {}
        )
    lengths = {len(column) for column in columns.values()}
    if not set(COLUMNS[:4]) <= set(columns) or len(lengths) != 1 or 0 in lengths:
        raise SteepestError(
            f"Each transition needs {', '.join(COLUMNS[:4])}. "
            "Give reward and terminated for all of them, or for none."
        )
    return columns


def _factorize(*columns: Any) -> tuple[Names, list[np.ndarray]]:
    """The distinct labels, and each column as indices into them. Only whole numbers are sorted."""
    if all(isinstance(next(iter(column)), int | np.integer) for column in columns):
        try:
            arrays = [np.asarray(column) for column in columns]
        except ValueError:  # Numbers among tuples.
            arrays = [np.zeros(0)]
        if all(array.dtype.kind in "iu" for array in arrays):
            distinct = np.unique(np.concatenate([np.unique(array) for array in arrays]))
            if distinct[0] == 0 and distinct[-1] == len(distinct) - 1:
                return range(len(distinct)), [np.asarray(array, np.intp) for array in arrays]
            return distinct.tolist(), [np.searchsorted(distinct, array) for array in arrays]
    index_of: dict[Any, int] = {}
    lists = [column.tolist() if isinstance(column, np.ndarray) else column for column in columns]
    codes = [
        np.array([index_of.setdefault(label, len(index_of)) for label in labels])
        for labels in lists
    ]
    return list(index_of), codes


def gymnasium_table(env: Any) -> list[tuple]:
    """The rows of a Gymnasium toy-text environment's table."""
    table = getattr(getattr(env, "unwrapped", env), "P", None)
    if not isinstance(table, Mapping):
        raise SteepestError(
            "This environment has no table of transitions, env.unwrapped.P, as FrozenLake, Taxi "
            "and CliffWalking have. DQN learns without one."
        )
    return [
        (state, action, successor, probability, reward, terminated)
        for state, by_action in table.items()
        for action, outcomes in by_action.items()
        for probability, successor, reward, terminated in outcomes
    ]
