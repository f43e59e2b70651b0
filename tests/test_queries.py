"""Every query against the whole joint table, on random bushy expressions with zeros."""

import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import stats

import tensorcomp as tc
from tests.joint import FIELDS, NAMES, SIZES, assert_close, cases

METRIC = [name for name in FIELDS if name not in ("real", "gf2")]
PROBABILISTIC = ["sum-product", "log"]
pytestmark = pytest.mark.usefixtures("executor")
few = settings(max_examples=25)


@pytest.mark.parametrize("field", FIELDS)
@given(st.data())
def test_validity_and_marginals(field, data):
    case = data.draw(cases(field, valid=False))
    if case.joint is None:
        with pytest.raises(tc.UndefinedCompositionError):
            case.build()
        return
    model = case.build()
    for _ in range(3):
        names, where = case.names(), case.evidence()
        for _ in range(3):  # Planned quickly, then recorded, then replayed.
            assert_close(model.marginal(names, where), case.joint.given(where).marginal(names))


@pytest.mark.parametrize("field", FIELDS)
@few
@given(st.data())
def test_featured_marginals(field, data):
    case = data.draw(cases(field))
    model, where = case.build(), case.evidence()
    featured = list(dict.fromkeys(frozenset(table.variables) for table in model.tables))
    others = [case.names() for _ in range(4)]
    for _ in range(3):
        tables = model.marginals(where=where)
        assert [frozenset(table.variables) for table in tables] == featured
        asked = model.marginals(others, where)
        assert [list(table.variables) for table in asked] == others
        for table in tables + asked:
            assert_close(table, case.joint.given(where).marginal(table.variables))


@pytest.mark.parametrize("field", METRIC)
@few
@given(st.data())
def test_posteriors(field, data):
    case = data.draw(cases(field))
    model = case.build()
    for _ in range(8):
        names, evidence = case.names(2), case.evidence()
        joint = case.joint.given(evidence)
        if joint.impossible:
            with pytest.raises(tc.ImpossibleEvidenceError):
                model.posterior(names, evidence)
            with pytest.raises(tc.ImpossibleEvidenceError):
                model.posteriors(evidence)
            continue
        assert_close(model.posterior(names, evidence), joint.posterior(names))
        posteriors = model.posteriors(evidence)
        assert tuple(posteriors) == model.variables
        for name, table in posteriors.items():
            assert_close(table, joint.posterior(name))


def linear(joint):
    return (
        joint._replace(cells=np.exp(joint.cells), field="sum-product")
        if joint.field == "log"
        else joint
    )


@pytest.mark.parametrize("field", PROBABILISTIC)
@few
@given(st.data())
def test_probabilities_and_information(field, data):
    case = data.draw(cases(field))
    evidence = case.evidence()
    assume(not case.joint.given(evidence).impossible)
    model, whole, joint = case.build(), linear(case.joint), linear(case.joint.given(evidence))
    assert_close(model.log_total(evidence), np.log(joint.cells.sum()))
    assert_close(model.log_probability(evidence), np.log(joint.cells.sum() / whole.cells.sum()))

    def entropy(names):
        return stats.entropy(joint.summed(names).ravel())

    first, second = case.names(), case.names()
    assert_close(model.entropy(first, evidence), entropy(first))
    assert_close(model.entropy(evidence=evidence), entropy(NAMES))
    expected = entropy(first) + entropy(second) - entropy(first + second)
    assert_close(model.mutual_information(first, second, evidence), expected)


def scores(cells, field):
    with np.errstate(divide="ignore"):
        logs = cells if field.endswith("-sum") or field == "log" else np.log(cells.astype(float))
    return -logs if field.startswith("min") else logs


@pytest.mark.parametrize("field", METRIC)
@few
@given(st.data())
def test_best_assignments(field, data):
    case = data.draw(cases(field))
    model, evidence = case.build(), case.evidence()
    joint = case.joint.given(evidence)
    for variables in (None, case.names()):
        if joint.impossible:
            with pytest.raises(tc.ImpossibleEvidenceError):
                model.most_probable(evidence, variables=variables)
            continue
        names = list(model.variables) if variables is None else variables
        cells = joint.marginal(names)
        table = scores(cells, field)
        if field in PROBABILISTIC:
            table = table - scores(case.joint.marginal(""), field)
        found = model.most_probable(evidence, variables=variables, k=6)
        best = -np.sort(-table[np.isfinite(table)])[:6]
        assert_close([each.log_probability for each in found], best)
        states = [tuple(each.assignment[name] for name in names) for each in found]
        assert len(set(states)) == len(states)
        assert_close([table[each] for each in states], best)
        assert_close([each.value for each in found], [cells[each] for each in states])


@pytest.mark.parametrize("field", PROBABILISTIC)
@few
@given(st.data())
def test_samples_follow_the_posterior(executor, field, data):
    case = data.draw(cases(field))
    evidence = case.evidence()
    assume(not case.joint.given(evidence).impossible)
    model, count = case.build(), 300 if executor == "arrays" else 40_000
    frame = model.sample(count, evidence, seed=1)
    assert tuple(frame.columns) == model.variables
    assert frame.equals(model.sample(count, evidence, seed=1))
    expected = linear(case.joint.given(evidence)).posterior(model.variables)
    counts = np.zeros(expected.shape)
    np.add.at(counts, tuple(frame.to_numpy(int).T), 1)
    assert not counts[expected == 0].any()
    low, high = stats.binom.interval(1 - 1e-8, count, np.minimum(expected, 1))
    assert ((low <= counts) & (counts <= high)).all()


def random_rows(case, count):
    columns = {}
    for name in case.names(4):
        states = case.rng.integers(SIZES[name], size=count).astype(float)
        columns[name] = np.where(case.rng.random(count) < case.rng.choice([0, 0.4]), np.nan, states)
    frame = pd.DataFrame(columns, index=range(count))
    rows = [{v: int(x[k]) for v, x in columns.items() if x[k] == x[k]} for k in range(count)]
    return frame, rows


@pytest.mark.parametrize("field", ["sum-product", "log", "max-product", "min-sum"])
@settings(max_examples=12)
@given(st.data())
def test_batches(executor, field, data):
    case = data.draw(cases(field))
    assume(not case.joint.impossible)
    model, names = case.build(), case.names(2)
    frame, rows = random_rows(case, case.rng.choice([1, 5, 40, 300 if executor == "tape" else 9]))
    joints = [case.joint.given(row) for row in rows]
    with np.errstate(all="ignore"):
        expected = [joint.posterior(names) for joint in joints]
        assert_close(model.posterior_batch(names, frame, impossible="nan"), expected)
        for name, found in model.posteriors_batch(frame, impossible="nan").items():
            assert_close(found, [joint.posterior(name) for joint in joints])
        if field in PROBABILISTIC:
            totals = np.array([linear(joint).cells.sum() for joint in joints])
            assert_close(
                model.log_probability(frame), np.log(totals / linear(case.joint).cells.sum())
            )
    completed = model.most_probable_batch(frame, impossible="nan")
    for joint, (_, row) in zip(joints, completed.astype(object).iterrows(), strict=True):
        if joint.impossible:
            assert row.isna().all()
        else:
            table = scores(joint.marginal(model.variables), field)
            assert_close(table[tuple(map(int, row))], table.max())
    if faulty := [number for number, joint in enumerate(joints) if joint.impossible]:
        with pytest.raises(tc.ImpossibleEvidenceError, match=f"row {faulty[0]} "):
            model.posterior_batch(names, frame)


@few
@given(cases("sum-product"))
def test_plans_give_the_marginal(case):
    model, names, where = case.build(), case.names(), case.evidence()
    for optimize in ("auto", "greedy", "min-size", list(model.variables)):
        plan = model.plan(names, list(where), optimize=optimize)
        for evidence in (where, {}, dict(itertools.islice(where.items(), 1))):
            expected = case.joint.given(evidence).marginal(names)
            assert_close(plan(evidence), expected)
            assert_close(pickle.loads(pickle.dumps(plan))(evidence), expected)


@settings(max_examples=5)
@given(cases("sum-product"))
def test_threads_and_pickling(case):
    assume(not case.joint.impossible)
    model = pickle.loads(pickle.dumps(case.build()))
    asked = [(case.names(2), case.evidence()) for _ in range(12)]
    asked = [each for each in asked if not case.joint.given(each[1]).impossible] * 8

    def ask(query):
        names, evidence = query
        joint = case.joint.given(evidence)
        assert_close(model.posterior(names, evidence), joint.posterior(names))
        for name, table in model.posteriors(evidence).items():
            assert_close(table, joint.posterior(name))
        assert_close(model.most_probable(evidence)[0].value, joint.cells.max())
        assert joint.marginal(model.variables)[tuple(model.sample(1, evidence).iloc[0])] > 0

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(ask, asked))
