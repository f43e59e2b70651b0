"""Random models beside their whole joint table, computed from the definition in plain NumPy."""

import math
from typing import NamedTuple

import numpy as np
import sparse
from hypothesis import assume
from hypothesis import strategies as st

import tensorcomp as tc

NAMES = "ABCDEF"
SIZES = dict(zip(NAMES, (2, 3, 2, 7, 1, 2)))

# Sum, product, quotient and zero.
FIELDS = {
    "real": (np.add, np.multiply, np.divide, 0.0),
    "sum-product": (np.add, np.multiply, np.divide, 0.0),
    "max-product": (np.maximum, np.multiply, np.divide, 0.0),
    "min-product": (np.minimum, np.multiply, np.divide, math.inf),
    "max-sum": (np.maximum, np.add, np.subtract, -math.inf),
    "min-sum": (np.minimum, np.add, np.subtract, math.inf),
    "log": (np.logaddexp, np.add, np.subtract, -math.inf),
    "boolean": (np.logical_or, np.logical_and, np.logical_and, False),
    "gf2": (np.logical_xor, np.logical_and, np.logical_and, False),
}


class Joint(NamedTuple):
    """An array with an axis for each of NAMES, of length 1 for those outside the frame."""

    frame: str
    cells: np.ndarray
    field: str

    def summed(self, keep):
        add, _, _, zero = FIELDS[self.field]
        axes = tuple(k for k, name in enumerate(NAMES) if name not in keep)
        total = add.reduce(self.cells, axis=axes, keepdims=True)
        if self.field == "real":  # Sums of small fractions that cancel do so exactly.
            total = np.where(np.abs(total) < 1e-9, zero, total)
        return total

    def marginal(self, names):
        cells = self.summed(names).reshape([SIZES[name] for name in sorted(names)])
        return cells.transpose([sorted(names).index(name) for name in names])

    def posterior(self, names):
        return FIELDS[self.field][2](self.marginal(names), self.marginal(""))

    def given(self, evidence):
        _, multiply, _, zero = FIELDS[self.field]
        cells = self.cells
        for name, finding in evidence.items():
            if isinstance(finding, tc.Likelihood):
                cells = multiply(cells, spread(np.array(finding.weights), name))
            else:
                states = list(finding) if isinstance(finding, set) else finding
                cells = np.where(spread(np.isin(range(SIZES[name]), states), name), cells, zero)
        return self._replace(cells=cells)

    @property
    def impossible(self):
        return (self.cells == FIELDS[self.field][3]).all()


class Case(NamedTuple):
    build: object  # Makes the model, or raises.
    joint: Joint | None  # None if some composition is undefined.
    rng: np.random.Generator

    def names(self, most=3):
        frame = list(self.joint.frame)
        return self.rng.permutation(frame)[: self.rng.integers(most + 1)].tolist()

    def evidence(self, soft=True):
        evidence = {}
        for name in self.names():
            kind, size = self.rng.integers(5 if soft else 1), SIZES[name]
            if kind == 3:
                evidence[name] = set(self.rng.integers(size, size=2).tolist())
            elif kind == 4:
                evidence[name] = tc.Likelihood(draw_cells(self.rng, self.joint.field, [size], 0.1))
            else:
                evidence[name] = int(self.rng.integers(size))
        return evidence


def spread(cells, term):
    shape = [SIZES[name] if name in term else 1 for name in NAMES]
    return cells.transpose(np.argsort(list(term))).reshape(shape)


def draw_cells(rng, field, shape, zeros):
    if field in ("boolean", "gf2"):
        return rng.random(shape) >= (max(zeros, 0.3) if field == "gf2" else zeros)
    values = rng.choice([1.0, 2, 3, 5, 7] if "product" in field else [-2.0, -1, 1, 3, 4], shape)
    return np.where(rng.random(shape) < zeros, FIELDS[field][3], values)


def compose(f, g):
    if f is None or g is None:
        return None
    _, multiply, divide, zero = FIELDS[f.field]
    below = g.summed(f.frame)
    if ((f.cells != zero) & (below == zero)).any():
        return None
    with np.errstate(all="ignore"):
        cells = np.where(below == zero, zero, divide(multiply(f.cells, g.cells), below))
    return Joint("".join(dict.fromkeys(f.frame + g.frame)), cells, f.field)


def random_case(seed, field, storage, products):
    rng = np.random.default_rng(seed)
    zeros, zero = rng.choice([0, 0.1, 0.3]), FIELDS[field][3]

    def table():
        term = "".join(rng.permutation(list(NAMES))[: rng.integers(1, 4)])
        values = cells = draw_cells(rng, field, [SIZES[name] for name in term], zeros)
        if storage == "sparse" or (storage == "mixed" and rng.random() < 0.5):
            values = sparse.COO.from_numpy(cells, fill_value=zero)
        return tc.Table(values, list(term), semifield=field), Joint(
            term, spread(cells, term), field
        )

    def side(count):
        if count == 1:
            return table()
        if products and rng.random() < 0.2:
            tables, joints = zip(*(table() for _ in range(count)))
            cells = FIELDS[field][1].reduce(np.broadcast_arrays(*(j.cells for j in joints)))
            frame = "".join(dict.fromkeys("".join(j.frame for j in joints)))
            return tc.Model.from_factors(tables), Joint(frame, cells, field)
        split = count - 1 if rng.random() < 0.4 else rng.integers(1, count)
        (f, left), (g, right) = side(split), side(count - split)
        return f >> g, compose(left, right)

    folded, joint = side(rng.integers(2, 8))
    if products:
        return Case(lambda: (folded.marginal([]), folded)[1], joint, rng)
    return Case(lambda: tc.Model(str(folded.expression), folded.tables), joint, rng)


@st.composite
def cases(draw, field, valid=True, products=None):
    storage = draw(st.sampled_from(["dense", "sparse", "mixed"]))
    products = draw(st.booleans()) if products is None else products
    seed = draw(st.integers(0, 2**32))
    tried = (random_case([seed, k], field, storage, products) for k in range(50))
    case = next((case for case in tried if case.joint is not None or not valid), None)
    assume(case is not None)
    return case


def assert_close(found, expected):
    found = found.to_numpy() if isinstance(found, tc.Table) else found
    assert np.shape(found) == np.shape(expected)
    np.testing.assert_allclose(np.array(found, float), np.array(expected, float), 1e-9, 1e-9)
