"""Models to and from pgmpy and pyAgrum, checked by their own inference."""

import numpy as np
import pytest

import tensorcomp as tc

STATES = {"A": ["no", "yes"], "B": [5, 7, 9], "D": [3, 1]}


def composed():
    random = np.random.default_rng(0)
    sizes = {"A": 2, "B": 3, "C": 4, "D": 2, "E": 3}
    terms = ["BA", "CAB", "DEC"]
    tables = [random.random([sizes[v] for v in term]) for term in terms]
    tables = [tc.Table(x / x.sum(), list(t), states=STATES) for x, t in zip(tables, terms)]
    return tc.Model("AB > (ABC > CDE)", tables)


def test_to_pgmpy_and_back():
    inference = pytest.importorskip("pgmpy.inference")
    model, evidence = composed(), {"D": 1, "B": 7}
    network = model.to_pgmpy()
    back = tc.Model.from_pgmpy(network)
    assert dict(back.states) == dict(model.states)
    for name in "ACE":
        theirs = inference.VariableElimination(network).query([name], evidence, show_progress=False)
        np.testing.assert_allclose(model.posterior(name, evidence), theirs.values)
        np.testing.assert_allclose(back.posterior(name, evidence), theirs.values)


def test_to_pyagrum_and_back():
    agrum = pytest.importorskip("pyagrum")
    model = composed()
    network = model.to_pyagrum()
    back = tc.Model.from_pyagrum(network)
    assert dict(back.states) == {**model.states, "D": ("3", "1")}
    for name in "ACE":
        theirs = agrum.getPosterior(network, target=name, evs={"D": "1", "B": "7"}).toarray()
        np.testing.assert_allclose(model.posterior(name, {"D": 1, "B": 7}), theirs)
        np.testing.assert_allclose(back.posterior(name, {"D": "1", "B": 7}), theirs)


def test_every_kind_of_pyagrum_node():
    agrum = pytest.importorskip("pyagrum")
    network = agrum.fastBN("c{x|y|z}<-a[1,3];b[0.0,0.5,1.0]->c;d->c;e")
    network.addOR(agrum.RangeVariable("or", "", 0, 1))
    network.addNoisyOR(agrum.RangeVariable("noisy", "", 0, 1), 0.1)
    for parent in "de":
        network.addArc(parent, "or")
        network.addWeightedArc(parent, "noisy", 0.7)
    ours = tc.Model.from_pyagrum(network).posteriors({"c": "y", "noisy": 1})
    for name in network.names():
        theirs = agrum.getPosterior(network, target=name, evs={"c": "y", "noisy": 1}).toarray()
        np.testing.assert_allclose(ours[name], theirs, atol=1e-12)


@pytest.mark.parametrize("library", ["pgmpy", "pyagrum"])
def test_what_is_no_bayesian_network_is_refused(library):
    pytest.importorskip(library)
    f, g, h = (tc.Table(np.ones((2, 2)), list(term)) for term in ("AB", "CD", "BD"))
    for model, cause in [
        (f >> (g >> h), "conditioned on 'B'"),
        (tc.Model.from_factors([f, h]), "Markov network"),
        (tc.Model("A", [tc.Table([1, 2], "A", semifield="min-sum")]), "min-sum"),
    ]:
        with pytest.raises(tc.FormatError, match=cause):
            getattr(model, f"to_{library}")()
    with pytest.raises(tc.FormatError, match="A dict can't be converted"):
        getattr(tc.Model, f"from_{library}")({})


def test_an_incomplete_network_is_refused():
    models, agrum = pytest.importorskip("pgmpy.models"), pytest.importorskip("pyagrum")
    with pytest.raises(tc.FormatError, match="No CPD associated with rain"):
        tc.Model.from_pgmpy(models.DiscreteBayesianNetwork([("rain", "wet")]))
    network = agrum.BayesNet()
    network.add("rain", 2)
    with pytest.raises(tc.FormatError, match="'rain' are all 0"):
        tc.Model.from_pyagrum(network)
