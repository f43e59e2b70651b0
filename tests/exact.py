"""The paper's definitions in exact arithmetic, by brute force.

An expression here is a string of one-letter variables, or a pair of expressions.
"""

import itertools
import math
import operator
from fractions import Fraction
from functools import reduce
from typing import NamedTuple

import numpy as np

import tensorcomp as tc

PRIME = 2**61 - 1
SIZES = {"A": 2, "B": 3, "C": 2, "D": 2, "E": 2, "F": 2, "G": 2, "X": 2, "Z": 2}


class Field(NamedTuple):
    add: object
    multiply: object
    inverse: object
    zero: object
    one: object
    draw: object  # A value that is not zero.

    def inverted(self, x):
        return self.zero if x == self.zero else self.inverse(x)


def _positive(random):
    return Fraction(random.randint(1, 9))


def _signed(random):
    return Fraction(random.choice([-3, -2, -1, 1, 2, 3, 4, 5]))


FIELDS = {
    "real": Field(operator.add, operator.mul, lambda x: 1 / x, 0, 1, _signed),
    "sum-product": Field(operator.add, operator.mul, lambda x: 1 / x, 0, 1, _positive),
    "max-product": Field(max, operator.mul, lambda x: 1 / x, 0, 1, _positive),
    "min-product": Field(min, operator.mul, lambda x: 1 / x, math.inf, 1, _positive),
    "max-sum": Field(max, operator.add, operator.neg, -math.inf, 0, _signed),
    "min-sum": Field(min, operator.add, operator.neg, math.inf, 0, _signed),
    "boolean": Field(operator.or_, operator.and_, bool, False, True, lambda _: True),
    "gf2": Field(operator.xor, operator.and_, int, 0, 1, lambda _: 1),
}
MODULAR = Field(
    lambda x, y: (x + y) % PRIME,
    lambda x, y: x * y % PRIME,
    lambda x: pow(x, -1, PRIME),
    0,
    1,
    lambda random: random.randrange(1, PRIME),
)


class Undefined(Exception):
    """Its arguments are the subexpression, the shared variables and the tuples at fault."""


class Distribution(NamedTuple):
    scheme: str
    cells: dict

    def at(self, scheme, states):
        return self.cells[tuple(states[scheme.index(v)] for v in self.scheme)]

    def support(self, field):
        return {states for states, value in self.cells.items() if value != field.zero}


def tuples(scheme):
    return itertools.product(*(range(SIZES[variable]) for variable in scheme))


def terms(expression):
    if isinstance(expression, str):
        return [expression]
    return terms(expression[0]) + terms(expression[1])


def frame(expression):
    return "".join(dict.fromkeys("".join(terms(expression))))


def text(expression):
    if isinstance(expression, str):
        return expression
    return f"({text(expression[0])} > {text(expression[1])})"


def marginal(f, scheme, field):
    cells = dict.fromkeys(tuples(scheme), field.zero)
    for states, value in f.cells.items():
        key = tuple(states[f.scheme.index(v)] for v in scheme)
        cells[key] = field.add(cells[key], value)
    return Distribution("".join(scheme), cells)


def product(factors, field):
    scheme = "".join(dict.fromkeys("".join(f.scheme for f in factors)))
    cells = {
        states: reduce(field.multiply, [f.at(scheme, states) for f in factors], field.one)
        for states in tuples(scheme)
    }
    return Distribution(scheme, cells)


def inverse(f, field):
    return Distribution(f.scheme, {states: field.inverted(x) for states, x in f.cells.items()})


def value(expression, tables, field):
    """The value of an expression under an interpretation."""
    if isinstance(expression, str):
        return tables[0]
    count = len(terms(expression[0]))
    f, g = value(expression[0], tables[:count], field), value(expression[1], tables[count:], field)
    shared = [v for v in f.scheme if v in g.scheme]
    below = marginal(g, shared, field)
    reached = {tuple(x[f.scheme.index(v)] for v in shared) for x in f.support(field)}
    if stray := reached - below.support(field):
        raise Undefined(expression, shared, stray)
    return product([f, g, inverse(below, field)], field)


def random_expression(random, count, variables="ABCDE", width=3):
    if count == 1:
        return "".join(random.sample(variables, random.randint(1, min(width, len(variables)))))
    left = random.randint(1, count - 1)
    return tuple(random_expression(random, n, variables, width) for n in (left, count - left))


def random_tables(random, expression, field, zeros=0.0):
    def cell():
        return field.zero if random.random() < zeros else field.draw(random)

    return [Distribution(term, {x: cell() for x in tuples(term)}) for term in terms(expression)]


def valid_cases(random, field, count, zeros=0.2, most=6):
    """Random expressions, each with a valid interpretation and its value."""
    while count:
        expression = random_expression(random, random.randint(1, most))
        for _ in range(20):
            tables = random_tables(random, expression, field, zeros)
            try:
                yield expression, tables, value(expression, tables, field)
            except Undefined:
                continue
            count -= 1
            break


def array(f):
    return np.array([float(x) for x in f.cells.values()]).reshape([SIZES[v] for v in f.scheme])


def tables_of(tables, semifield="sum-product", sparse=False):
    """The product's tables for some distributions."""
    made = [tc.Table(array(f), list(f.scheme), semifield=semifield) for f in tables]
    if sparse:
        return [tc.Table(t.to_sparse(), t.variables, semifield=semifield) for t in made]
    return made


def model_of(expression, tables, semifield="sum-product", sparse=False):
    return tc.Model(text(expression), tables_of(tables, semifield, sparse))
