import copy
import gc
import operator
import pickle
from functools import reduce

import numpy as np
import pytest

import tensorcomp as tc

COUNT = 2500  # Well past Python's limit on recursion.


def balanced(items):
    while len(items) > 1:
        items = [reduce(operator.rshift, items[k : k + 2]) for k in range(0, len(items), 2)]
    return items[0]


def in_pairs(items):
    return reduce(operator.rshift, [a >> b for a, b in zip(items[::2], items[1::2])])


SHAPES = {
    "left": lambda items: reduce(operator.rshift, items),
    "right": lambda items: reduce(lambda right, left: left >> right, items[::-1]),
    "balanced": balanced,
    "pairs": in_pairs,
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_grouping_of_a_long_chain(shape):
    """In a chain ▷ is associative, so one loop gives the marginals for every grouping."""
    arrays = np.random.default_rng(0).random((COUNT, 2, 2)) + 0.1
    joints = [arrays[0]]
    for array in arrays[1:]:
        joints.append(joints[-1].sum(0)[:, None] * array / array.sum(1, keepdims=True))
    folded = SHAPES[shape]([tc.Table(a, [f"x{k}", f"x{k + 1}"]) for k, a in enumerate(arrays)])
    model = pickle.loads(pickle.dumps(copy.deepcopy(folded)))
    assert tc.check(model)
    parsed = tc.Model(str(model.expression), model.tables)
    assert tc.equivalent(parsed, folded)
    np.testing.assert_allclose([table.to_numpy() for table in parsed.marginals()], joints)
    plan = pickle.loads(pickle.dumps(model.plan(f"x{COUNT}")))
    np.testing.assert_allclose(plan().to_numpy(), joints[-1].sum(0))
    assert f"f{COUNT}" in str(plan.formula) and "costliest" in str(plan)
    assert gc.isenabled()


def right_deep(count):
    rng = np.random.default_rng(1)
    names = [[f"x{k}", f"x{k + 1}", f"x{k + 3}"] for k in range(count)]
    return [tc.Table(rng.random((2, 2, 2)) + 0.1, each) for each in names]


def right_deep_key_marginal(tables):
    """The value on the first five variables, by keeping only what later compositions read."""
    scope = [0, 1, 3]
    known = tables[-1].to_numpy()
    for table in tables[-2::-1]:
        scope = [k + 1 for k in scope]
        shared = [k for k in scope if k in (0, 1, 3)]
        below = np.einsum(known, scope, shared)
        whole = sorted({0, 1, 3, *scope})
        known = np.einsum(table.to_numpy(), [0, 1, 3], known, scope, 1 / below, shared, whole)
        known, scope = np.einsum(known, whole, whole[:5]), whole[:5]
    return known, [f"x{k}" for k in scope]


def test_right_deep_at_128_terms():
    tables = right_deep(128)
    model = SHAPES["right"](tables)
    expected, names = right_deep_key_marginal(tables)
    np.testing.assert_allclose(model.marginal(names).to_numpy(), expected)
    last = model.marginal("x130")
    np.testing.assert_allclose(last.to_numpy().sum(), tables[0].to_numpy().sum())
    np.testing.assert_allclose(model.marginals()[-1].marginal("x130").to_numpy(), last.to_numpy())
    assert str(model.formula("x130")).count("\n") > 100
    plan = pickle.loads(pickle.dumps(model.plan("x130")))
    np.testing.assert_allclose(plan().to_numpy(), last.to_numpy())


def test_right_deep_past_the_limit_is_refused():
    with pytest.raises(tc.TooLargeError, match="regroup to the left"):
        SHAPES["right"](right_deep(COUNT)).marginal("x2")
