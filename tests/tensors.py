"""Random operands in every semifield, and a slow einsum on dictionaries to check results by."""

import math
import operator
from collections import defaultdict

import numpy as np


def log_add(x, y):
    return float(np.logaddexp(x, y))


# Sum, product and zero.
OPERATIONS = {
    "real": (operator.add, operator.mul, 0.0),
    "sum-product": (operator.add, operator.mul, 0.0),
    "max-product": (max, operator.mul, 0.0),
    "min-product": (min, operator.mul, math.inf),
    "max-sum": (max, operator.add, -math.inf),
    "min-sum": (min, operator.add, math.inf),
    "log": (log_add, operator.add, -math.inf),
    "boolean": (operator.or_, operator.and_, False),
    "gf2": (operator.xor, operator.and_, 0),
}


def random_values(rng, name, shape):
    """Values that are not zero. Small whole numbers, so that reals really cancel."""
    if name in ("boolean", "gf2"):
        return np.ones(shape, bool if name == "boolean" else np.uint8)
    choices = {"real": [-2, -1, 1, 3]}.get(name, [1, 2, 3, 5] if "product" in name else [-2, 0, 3])
    return rng.choice(np.array(choices, float), shape)


def random_array(rng, name, shape, density):
    values = random_values(rng, name, shape)
    return np.where(rng.random(shape) < density, values, values.dtype.type(OPERATIONS[name][2]))


def cells_of(coords, values, name):
    """A dictionary of the cells that are not zero, with repeated ones summed."""
    add, _, zero = OPERATIONS[name]
    cells = {}
    keys = zip(*(np.asarray(column).tolist() for column in coords)) if len(coords) else None
    for key, value in zip(keys or [()] * len(values), values.tolist()):
        cells[key] = add(cells.get(key, zero), value)
    return {key: value for key, value in cells.items() if value != zero}


def cells_of_array(array, name):
    array = np.asarray(array)
    present = array != OPERATIONS[name][2]
    return cells_of(np.nonzero(present) if array.ndim else (), array[present], name)


def slow_einsum(terms, output, name):
    """`terms` are pairs of indices and dictionaries of cells. The whole join is built."""
    add, multiply, zero = OPERATIONS[name]
    rows, seen = [({}, None)], set()
    for indices, cells in terms:
        shared = [i for i in indices if i in seen]
        matches = defaultdict(list)
        for key, value in cells.items():
            states = dict(zip(indices, key))
            if all(states[i] == state for i, state in zip(indices, key)):
                matches[tuple(states[i] for i in shared)].append((states, value))
        rows = [
            (row | states, value if product is None else multiply(product, value))
            for row, product in rows
            for states, value in matches[tuple(row[i] for i in shared)]
        ]
        seen.update(indices)
    totals = {}
    for row, product in rows:
        key = tuple(row[i] for i in output)
        totals[key] = add(totals.get(key, zero), product)
    return {key: value for key, value in totals.items() if value != zero}


def assert_same_cells(found, expected, tolerance=1e-9):
    assert found.keys() == expected.keys()
    ours, theirs = (np.array([x[key] for key in expected], float) for x in (found, expected))
    np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)
