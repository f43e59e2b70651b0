"""The networks that queries are timed on, and peers run apart, where they can fail safely."""

import gzip
import itertools
import multiprocessing
import resource
import statistics
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np

import tensorcomp as tc
from tests.benchmarks.harness import DATA, wanted

# Those of 25 variables or more.
SHARED = ["alarm", "hepar2", "water", "andes", "pathfinder", "barley", "diabetes"]
SHARED += ["munin", "munin4", "munin1", "link"]

# Variables, states, parents, how far back parents lie, and the share of rows that are certain.
RANDOM = {
    "random-wide": (120, 2, 3, 22, 0.0),
    "random-deep": (2000, 3, 2, 3, 0.0),
    "random-high-cardinality": (40, 40, 2, 3, 0.0),
    "random-nearly-deterministic": (150, 4, 3, 9, 0.9),
}

_FOLDER = tempfile.TemporaryDirectory()


def random_network(count, states, parents, reach, certain, seed=0):
    rng = np.random.default_rng(seed)
    labels = [f"s{k}" for k in range(states)]
    tables = []
    for k in range(count):
        earlier = rng.permutation(np.arange(max(0, k - reach), k))[: rng.integers(1, parents + 1)]
        rows = rng.dirichlet(np.ones(states), states ** len(earlier))
        fixed = rng.random(len(rows)) < certain
        rows[fixed] = np.eye(states)[rng.integers(states, size=fixed.sum())]
        names = [f"x{j}" for j in [*earlier, k]]
        tables.append(
            tc.Table(
                rows.reshape([states] * len(names)), names, states=dict.fromkeys(names, labels)
            )
        )
    return tc.Model(" > ".join("{" + ", ".join(t.variables) + "}" for t in tables), tables)


def lattice(side, states):
    rng = np.random.default_rng(0)
    cells = itertools.product(range(side), repeat=2)
    edges = [(a, b) for a in cells for b in ((a[0] + 1, a[1]), (a[0], a[1] + 1)) if max(b) < side]
    return tc.Model.from_factors(
        tc.Table(rng.random((states, states)), list(map(str, e))) for e in edges
    )


@cache
def bif(name):
    """A plain BIF file of a network."""
    path = Path(_FOLDER.name) / f"{name}.bif"
    if name in RANDOM:
        random_network(*RANDOM[name]).save(path)
    else:
        path.write_bytes(gzip.decompress((DATA / "bif" / f"{name}.bif.gz").read_bytes()))
    return str(path)


@cache
def load_kernels():
    """Pay what a process pays once, on models that aren't timed. `process_query` times that."""
    for model in (random_network(60, 4, 3, 9, 0.5, seed=1), lattice(4, 20), lattice(19, 2)):
        for _ in range(3):
            model.posteriors()
    tc.Model.from_factors(
        tc.Table(t.to_numpy() * 1e9, t.variables) for t in lattice(9, 2).tables
    ).posteriors()


def networks():
    """Each wanted network's name, file and model."""
    load_kernels()
    for name in filter(wanted, [*SHARED, *RANDOM]):
        yield name, bif(name), tc.load(bif(name))


def parents(model):
    return {table.variables[-1]: table.variables[:-1] for table in model.tables}


def observable(model, rng, count=10):
    """About ten leaves, or all of them if there are fewer."""
    inner = {parent for family in parents(model).values() for parent in family}
    return rng.permutation([v for v in model.variables if v not in inner])[:count].tolist()


def ancestors(model, variables):
    """The variables and their ancestors, in the model's order."""
    families, found = parents(model), set(variables)
    for variable in reversed(model.variables):
        if variable in found:
            found.update(families[variable])
    return [variable for variable in model.variables if variable in found]


def question(model, rng):
    """Some leaves to observe, and a target among their ancestors."""
    observed = observable(model, rng)
    return str(rng.choice([v for v in ancestors(model, observed) if v not in observed])), observed


def worlds(model, count, seed=0):
    """Whole assignments drawn from the model, so that any part of one is possible evidence."""
    return model.sample(count, seed=seed).to_dict("records")


def each(function, inputs, seconds=1.0, average=statistics.median):
    """The average seconds of a call over fresh inputs, for as long as allowed, and the answers."""
    times, answers = [], []
    for item in inputs:
        start = time.perf_counter()
        answers.append(function(item))
        times.append(time.perf_counter() - start)
        if sum(times) > seconds and len(times) >= 2:
            break
    return average(times), answers


def apart(function, *arguments, seconds=30, memory=12e9):
    """What a function returns in a process of its own, or None if it fails or takes too long."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_send, args=(sender, int(memory), function, arguments))
    process.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(seconds) else None
    except EOFError:
        return None
    finally:
        process.kill()
        process.join()


def _send(sender, memory, function, arguments):
    resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
    try:
        sender.send(function(*arguments))
    except Exception as error:
        print(f"    ({function.__name__} failed: {str(error).strip().splitlines()[0][:80]})")
