"""Learning and classifying, beside pyAgrum and pgmpy."""

import functools
import itertools
import logging
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import tensorcomp as tc
from tests.benchmarks.harness import DATA, Row, once, timed, wanted, workload

SETS = ["adult", "nltcs", "baudio", "dna"]


@functools.cache
def rows(name):
    if name == "adult":
        return pd.read_csv(DATA / "tables/adult/adult.csv.gz")
    path = DATA / f"tables/density/{name}.train.data.gz"
    return pd.read_csv(path, header=None).add_prefix("x")


def as_csv(frame, folder):
    """pyAgrum reads only files, and writes one when given a frame. Ours is written untimed."""
    path = Path(folder) / "rows.csv"
    frame.astype("Int64").to_csv(path, index=False, na_rep="?")
    return str(path)


def quiet_pgmpy():
    warnings.filterwarnings("ignore", category=FutureWarning)
    logging.getLogger("pgmpy").setLevel(logging.ERROR)


def edges(model):
    return [term for term in model.expression.terms if len(term) == 2]


def assert_same_tables(model, network, tolerance=1e-9):
    ours = model.to_pyagrum()
    for name in model.variables[1:]:
        assert np.abs(ours.cpt(name).toarray() - network.cpt(name).toarray()).max() < tolerance


@workload(mean=5, least=5)
def fit_tables():
    """The tables of a given tree, from rows."""
    import pyagrum as gum
    from pgmpy.models import DiscreteBayesianNetwork

    quiet_pgmpy()
    for name in filter(wanted, SETS):
        frame = rows(name)
        tree = tc.fit(frame)
        template = tree.to_pyagrum()
        ours, model = timed(functools.partial(tc.fit, frame, tree.expression), warm=8)
        with tempfile.TemporaryDirectory() as folder:
            path = as_csv(frame, folder)

            def agrum(path=path, template=template):
                learner = gum.BNLearner(path, template).useSmoothingPrior(0.1)
                return learner.learnParameters(template.dag(), False)

            theirs, network = timed(agrum)
        assert_same_tables(model, network)
        pgmpy, _ = timed(lambda f=frame, t=tree: DiscreteBayesianNetwork(edges(t)).fit(f))
        yield Row(name, ours, {"pyAgrum": theirs, "pgmpy": pgmpy})


def agrum_tree(path, names):
    """Chow–Liu on pyAgrum's own counts. Its hill climbing crashes when limited to one parent."""
    import pyagrum as gum
    from scipy.sparse import csgraph

    learner = gum.BNLearner(path)
    costs = np.zeros((len(names), len(names)))
    for a, b in itertools.combinations(range(len(names)), 2):
        costs[a, b] = 100 - learner.mutualInformation(names[a], names[b])
    tree, graph = csgraph.minimum_spanning_tree(costs), gum.DAG()
    graph.addNodes(len(names))
    for child, parent in enumerate(csgraph.breadth_first_order(tree, 0, False)[1][1:].tolist(), 1):
        graph.addArc(parent, child)
    return learner.useSmoothingPrior(0.1).learnParameters(graph, False)


@workload(mean=5, least=5)
def fit_tree():
    """The Chow–Liu tree and its tables, from rows."""
    from pgmpy.estimators import TreeSearch

    quiet_pgmpy()
    for name in filter(wanted, SETS):
        frame = rows(name)
        ours, model = timed(functools.partial(tc.fit, frame), warm=8)
        with tempfile.TemporaryDirectory() as folder:
            path = as_csv(frame, folder)
            theirs, network = timed(functools.partial(agrum_tree, path, list(frame)))
        arcs = {(frame.columns[a], frame.columns[b]) for a, b in network.arcs()}
        assert arcs == set(edges(model))
        peers = {"pyAgrum": theirs}
        if frame.shape[1] < 50:  # Beyond, pgmpy takes tens of seconds.
            search = TreeSearch(frame, root_node=frame.columns[0], n_jobs=1)
            peers["pgmpy"], tree = once(functools.partial(search.estimate, show_progress=False))
            assert set(tree.edges) == set(edges(model))
        yield Row(name, ours, peers)


@workload(mean=20, least=20)
def em_iteration():
    """One iteration of EM on a tree, with a fifth of the cells missing."""
    import pyagrum as gum

    for name in filter(wanted, SETS):
        whole = rows(name)[
            : {"adult": 10_000, "baudio": 500, "dna": 100, "nltcs": 5000}.get(name)
        ]  # For pyAgrum's sake.
        frame = whole.mask(np.random.default_rng(0).random(whole.shape) < 0.2)
        tree = tc.fit(whole)
        fit = functools.partial(tc.fit, frame, tree.expression, states=tree.states, tolerance=0)
        start, template = fit(iterations=0), fit(iterations=0).to_pyagrum()
        # Ours is the whole call. pyAgrum has read its file and has its first tables.
        ours, model = timed(functools.partial(fit, iterations=1))
        with tempfile.TemporaryDirectory() as folder:
            learner = gum.BNLearner(as_csv(frame, folder), template, ["?"])
        learner.useSmoothingPrior(0.1).useEMWithRateCriterion(1e-12, 0).EMsetMaxIter(1)
        theirs, network = once(functools.partial(learner.learnParameters, template, False))
        assert learner.EMnbrIterations() == 1
        assert_same_tables(model, network, 1e-6)
        assert model.log_probability(frame).sum() > start.log_probability(frame).sum()
        yield Row(f"{name}, {len(frame):,} rows", ours, {"pyAgrum": theirs})


@workload(mean=50, least=50)
def predict_proba():
    """The classifier's posteriors, beside pyAgrum's on the same network."""
    from pyagrum.skbn import createBNClassifier

    from tensorcomp.sklearn import CompositionalClassifier

    for name in filter(wanted, SETS):
        X, y = rows(name).iloc[:, :-1], rows(name).iloc[:, -1]
        classifier = CompositionalClassifier(bins=100).fit(X, y)
        peer = createBNClassifier()
        peer.fromTrainedModel(classifier.model_.to_pyagrum(), classifier.target_, "1", dtype=int)
        X = X[: 200_000 // X.shape[1]]
        ours, posteriors = timed(functools.partial(classifier.predict_proba, X))
        theirs, expected = once(functools.partial(peer.predict_proba, X))
        assert np.allclose(posteriors, expected, atol=1e-8)
        yield Row(f"{name}, {len(X):,} rows", ours, {"pyAgrum": theirs})
