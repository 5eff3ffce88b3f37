"""Bundles: one byte for the joint value of several sparse features, such as a one-hot group.

A row then adds to one bin for each bundle, in place of a list of cells whose length varies. The
features need not be exclusive: a code stands for a combination that some row has. Code 0 has every
feature at its default, and any other is an earlier code, its *parent*, with one more cell.
"""

import numpy as np

from steepest.core.jit.intrinsics import add_pair, load_element
from steepest.core.jit.kernels import inlined, kernel

N_CODES = 256


@kernel(allocates=False)
def fill_bundle(
    columns: np.ndarray,
    defaults: np.ndarray,
    cell_starts: np.ndarray,
    codes: np.ndarray,
    links: np.ndarray,
    children: np.ndarray,
) -> int:
    """Bundle the first of these sparse features, and return how many fitted.

    ``codes`` (rows,) must be 0. ``links`` (codes, 2) gets each code's parent and cell, and at code
    0 their number. ``children`` is room for (codes, bins).
    """
    n_codes = 1
    for feature in range(len(defaults)):
        column, default, before = columns[feature], defaults[feature], n_codes
        for parent in range(before):
            for k in range(cell_starts[feature + 1] - cell_starts[feature] + 1):
                children[parent, k] = parent if k == default else -1
        for i in range(len(codes)):
            code, b = np.uint64(codes[i]), np.uint64(column[i])
            if children[code, b] < 0:
                if n_codes == N_CODES:
                    for j in range(i):
                        codes[j] = links[codes[j], 0] if codes[j] >= before else codes[j]
                    links[0, 0] = before
                    return feature
                cell = cell_starts[feature] + np.int64(b) - (np.int64(b) > default)
                children[code, b], links[n_codes, 0], links[n_codes, 1] = n_codes, code, cell
                n_codes += 1
            codes[i] = children[code, b]
    links[0, 0] = n_codes
    return len(defaults)


@kernel(allocates=False)
def list_entries(
    codes: np.ndarray, links: np.ndarray, ends: np.ndarray, entries: np.ndarray
) -> None:
    """Write a bundle's cells before each row's place in ``ends``, and move that back.

    With no ``entries``, it counts them in ``ends``.
    """
    for row in range(len(codes)):
        code = np.uint64(codes[row])
        while code:
            if len(entries):
                entries[ends[row] - 1] = links[code, 1]
            ends[row] += -1 if len(entries) else 1
            code = np.uint64(links[code, 0])


@inlined
def add_bundle(bins: np.ndarray, links: np.ndarray, cells: np.ndarray) -> None:
    """Add a bundle's histogram to its features' ``cells``. A code passes its sums to its parent."""
    for code in range(links[0, 0] - 1, 0, -1):
        packed, gradient = load_element(bins, 2 * code), load_element(bins, 2 * code + 1)
        add_pair(bins, 2 * np.int64(load_element(links, 2 * code)), packed, gradient)
        add_pair(cells, 2 * np.int64(load_element(links, 2 * code + 1)), packed, gradient)
