"""The joint of a small composition by its definition, keyed by labels."""

import itertools
import math

from tensorcomp.composition import Composition
from tensorcomp.expressions.parser import parse


def composed(text, *tables, blocks=None):
    return Composition.of(parse(text), tables, blocks)


def cells(table):
    """From sets of (variable, label as text) to values."""
    axes = [[(v, str(label)) for label in table.states[v]] for v in table.variables]
    return dict(zip(map(frozenset, itertools.product(*axes)), table.to_numpy().ravel().tolist()))


def _variables(values):
    return {variable for variable, _ in next(iter(values))}


def _times(left, right):
    count = len(_variables(left) | _variables(right))
    pairs = itertools.product(left.items(), right.items())
    return {a | b: x * y for (a, x), (b, y) in pairs if len(a | b) == count}


def _compose(left, right):
    shared, sums = _variables(left), {}
    keys = {key: frozenset(pair for pair in key if pair[0] in shared) for key in right}
    for key, value in right.items():
        sums[keys[key]] = sums.get(keys[key], 0) + value
    return _times(left, {key: value and value / sums[keys[key]] for key, value in right.items()})


def joint(composition):
    tables, terms = iter(composition.tables), []
    for count in composition.blocks:
        terms.append(cells(next(tables)))
        for table in itertools.islice(tables, count - 1):
            terms[-1] = _times(terms[-1], cells(table))

    def subtree(start):
        result, position = terms[start], start + 1
        while position < composition.expression.ends[start]:
            result = _compose(result, subtree(position))
            position = composition.expression.ends[position]
        return result

    return subtree(0)


def assert_same(first, second, tolerance=1e-12):
    for key in first.keys() | second.keys():
        x, y = first.get(key, 0), second.get(key, 0)
        assert math.isclose(x, y, rel_tol=tolerance, abs_tol=tolerance / 1000), (sorted(key), x, y)


def renamed(values, names, states):
    """A joint under UAI's numbers: `names` lists the variables, and `states` their labels."""
    return {
        frozenset((str(names.index(v)), str(list(map(str, states[v])).index(s))) for v, s in key): x
        for key, x in values.items()
    }
