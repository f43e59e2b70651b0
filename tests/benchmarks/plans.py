"""The quality of plans, and their spread over workers."""

import functools
import warnings

import numpy as np

import tensorcomp as tc
from tensorcomp.execution.answer import NOTHING
from tests.benchmarks.harness import DATA, Row, once, timed, wanted, workload
from tests.benchmarks.networks import lattice, networks, question, worlds


def contractions():
    """For each model: a name, the model, the variables asked for, and evidence."""
    for name, _, model in networks():
        target, observed = question(model, np.random.default_rng(1))
        (world,) = worlds(model, 1)
        yield name, model, [target], {variable: world[variable] for variable in observed}
    for path in sorted((DATA / "uai" / "mar_pr").glob("*.uai.gz")):
        if wanted(name := path.name.removesuffix(".uai.gz")):
            yield (
                name,
                restricted(tc.load(path), tc.load_evidence(path.with_suffix(".evid"))),
                [],
                {},
            )


def restricted(model, evidence):
    """A product cut at its evidence, with a total near 1 so that it is a float."""
    factor = np.exp(-model.log_total(evidence) / len(model.tables))
    return tc.Model.from_factors(
        tc.Table(
            t.to_numpy()[tuple(evidence.get(v, slice(None)) for v in t.variables)] * factor,
            [v for v in t.variables if v not in evidence],
        )
        for t in model.tables
    )


def run(plan, where):
    """Without evidence a repeated call would have nothing left to do, so then every step is run."""
    if where:
        return plan(where).to_numpy()
    answer = plan._runner.stepwise(NOTHING)
    return np.ldexp(answer.total, answer.exponent)


@workload(mean=2, least=1)
def paths():
    """A run of our path, beside one of cotengra's hyper-optimizer given the same search time."""
    import cotengra

    warnings.filterwarnings("ignore", module="cotengra")
    lattice(8, 2).plan([], optimize=cotengra.HyperOptimizer(max_repeats=8, parallel=False))
    lattice(16, 2).plan([])()  # Both searches are loaded before they are timed.
    for name, model, variables, where in contractions():
        searched, plan = once(functools.partial(model.plan, variables, list(where)))
        seconds, answer = timed(functools.partial(run, plan, where), warm=2)
        hyper = cotengra.HyperOptimizer(
            max_time=searched, max_repeats=10**6, minimize="combo", parallel=False
        )
        try:
            rival = model.plan(variables, list(where), optimize=hyper, max_operations=2e11)
        except tc.TooLargeError:
            yield Row(f"{name}, where theirs is hopeless", seconds, {})
            continue
        taken, theirs = timed(functools.partial(run, rival, where), warm=2)
        np.testing.assert_allclose(theirs, answer, 1e-9)
        yield Row(name, seconds, {"cotengra": taken})


@workload(mean=1.7, least=1.7)
def workers():
    """A sliced job on two single-threaded Dask workers, beside the same on one."""
    from dask.distributed import Client, LocalCluster

    plan = lattice(10, 6).plan([], memory_limit=2e7)
    results = []
    for count in (1, 2):
        options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
        with LocalCluster(n_workers=count, **options) as cluster, Client(cluster) as client:
            plan(executor=client)
            results.append(timed(functools.partial(plan, executor=client), seconds=4, warm=0))
    np.testing.assert_allclose(results[0][1].to_numpy(), results[1][1].to_numpy(), 1e-9)
    yield Row(f"{plan.slices} slices", results[1][0], {"one worker": results[0][0]})
