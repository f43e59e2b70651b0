import itertools
import random
from collections import defaultdict

import numpy as np
import pytest

import tensorcomp as tc
from tests import exact


def table(term, copy=0):
    """The same random residues every time, for a set and a number."""
    scheme = "".join(sorted(term))
    return exact.random_tables(random.Random(f"{scheme}{copy}"), scheme, exact.MODULAR)[0]


def value(expression, tables):
    found = exact.value(expression, tables, exact.MODULAR)
    scheme, cells = exact.marginal(found, sorted(found.scheme), exact.MODULAR)
    return scheme, tuple(cells.values())


def surviving(expression):
    """The positions whose tables change the value."""
    tables = [table(term, p) for p, term in enumerate(exact.terms(expression))]
    whole = value(expression, tables)
    return [
        p
        for p, f in enumerate(tables)
        if value(expression, [*tables[:p], table(f.scheme, "other"), *tables[p + 1 :]]) != whole
    ]


def fingerprint(expression):
    """The least value over all the ways to number the surviving tables of each set."""
    terms, groups = exact.terms(expression), defaultdict(list)
    for position in surviving(expression):
        groups[frozenset(terms[position])].append(position)
    values = []
    for orders in itertools.product(*map(itertools.permutations, groups.values())):
        copies = {position: copy for order in orders for copy, position in enumerate(order)}
        values.append(value(expression, [table(t, copies.get(p)) for p, t in enumerate(terms)]))
    return min(values)


def reshaped(rng, terms):
    if len(terms) == 1:
        return terms[0]
    cut = rng.randrange(1, len(terms))
    return reshaped(rng, terms[:cut]), reshaped(rng, terms[cut:])


def check_against_identity_testing(seed, families):
    """Expressions over one family of sets are often equivalent, and otherwise nearly so."""
    rng, verdicts = random.Random(seed), []
    for _ in range(families):
        variables = rng.choice(["ACD", "ACDE"])
        terms = exact.terms(exact.random_expression(rng, rng.randint(3, 7), variables, 2))
        family = []
        for _ in range(8):
            i, j = rng.sample(range(1, len(terms)), 2)
            terms[i], terms[j] = terms[j], terms[i]
            family.append(reshaped(rng, terms))
        prints = [(exact.text(each), fingerprint(each)) for each in family]
        for (first, one), (second, other) in itertools.combinations(prints, 2):
            assert tc.equivalent(first, second) == (one == other), (first, second)
            verdicts.append(one == other)
    return verdicts


def test_equivalence_agrees_with_identity_testing():
    verdicts = check_against_identity_testing(0, 50)
    assert min(verdicts.count(True), verdicts.count(False)) > 200


def test_a_pair_that_the_paper_s_rules_miss():
    assert tc.equivalent("A > ((C > AC) > (B > BC))", tc.parse("A > ((C > (B > BC)) > AC)"))


def test_tables_of_one_set_are_matched_by_their_roles():
    # All three tables on AC survive, and the last two swap places.
    one, other = ("AD", ("AC", "CD")), ("AE", ("AC", "CE"))
    first, second = (("AC", one), other), (("AC", other), one)
    assert tc.redundant_terms(exact.text(first)) == ()
    assert fingerprint(first) == fingerprint(second)
    assert tc.equivalent(exact.text(first), exact.text(second))


@pytest.mark.parametrize("semifield", ["boolean", "gf2"])
def test_joins_commute(semifield):
    assert tc.equivalent("AB > BC", "BC > AB > AC", semifield=semifield)
    assert not tc.equivalent("AB > BC", "AB > AC", semifield=semifield)


def test_redundant_terms_are_those_that_change_nothing():
    rng, dropped = random.Random(1), 0
    for _ in range(200):
        shape = exact.random_expression(rng, count := rng.randint(1, 8), "ACDE")
        text, needed = exact.text(shape), surviving(shape)
        assert tc.redundant_terms(text) == tuple(p for p in range(count) if p not in needed)
        simpler = tc.simplify(text)
        assert fingerprint(nested(simpler.tree.root)) == fingerprint(shape)
        for position in tc.redundant_terms(simpler):
            assert not tc.equivalent(simpler, simpler.without([position]))
        dropped += count - len(simpler.terms)
    assert dropped > 200


def nested(node):
    return tuple(map(nested, node.children)) or "".join(node.label)


def test_a_redundant_term_stays_when_its_variables_matter():
    text = "X > (A > X > ABX) > AB"
    assert tc.redundant_terms(text) == (2, 4)
    assert tc.simplify(text) == tc.parse("X > (A > X > ABX)")


def test_long_expressions():
    terms = [f"{{x{i}, x{i + 1}}}" for i in range(3000)]
    doubled = " > ".join(f"({{x{i}}} > {term})" if i else term for i, term in enumerate(terms))
    assert tc.simplify(doubled) == tc.parse(" > ".join(terms))
    assert tc.equivalent(doubled, " > (".join(terms) + ")" * 2999)


def ones(scheme, name=None, semifield="sum-product"):
    return tc.Table(np.ones((2,) * len(scheme)), list(scheme), name=name, semifield=semifield)


def test_named_tables_correspond_by_name():
    f, g, h = ones("AB", "f"), ones("AC", "g"), ones("AC", "h")
    assert tc.equivalent(f >> g >> h, f >> g)
    assert not tc.equivalent(f >> h >> g, f >> g)
    assert tc.equivalent(f >> h >> g, "AB > AC")
    assert tc.equivalent(f >> h, ones("BA") >> ones("CA"))


def test_products_and_semifields_of_models():
    factors = [ones("AB"), ones("AB"), ones("BC")]
    product = tc.Model.from_factors(factors)
    assert tc.equivalent(product, tc.Model.from_factors(factors[::-1]))
    assert not tc.equivalent(product, tc.Model.from_factors(factors[1:]))
    assert not tc.equivalent(product, "ABC")
    join = ones("AB", semifield="boolean") >> ones("BC", semifield="boolean")
    assert tc.equivalent(join, "BC > AB")
    with pytest.raises(tc.TensorcompError, match="semifield="):
        tc.equivalent(join, product)
