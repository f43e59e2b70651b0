"""Queries on Bayesian and Markov networks."""

import functools
import statistics
import tempfile
from pathlib import Path

import numpy as np

import tensorcomp as tc
from tests.benchmarks.harness import DATA, Row, once, timed, wanted, workload
from tests.benchmarks.networks import (
    ancestors,
    apart,
    each,
    load_kernels,
    networks,
    observable,
    question,
    worlds,
)

ENGINES = ("LazyPropagation", "ShaferShenoyInference")
WARM = 3  # Calls before timing, for us and for every peer.
TOLERANCE = 2e-4  # pyAgrum reads BIF in single precision.


def agree(ours, theirs, tolerance=TOLERANCE):
    for mine, other in zip(ours, theirs):
        np.testing.assert_allclose(mine, other, atol=tolerance, rtol=0)


def warmed(function, inputs, seconds=1.0, average=statistics.median):
    """The first call's seconds, the later calls' average, and their answers."""
    first, _ = once(lambda: function(inputs[0]))
    for item in inputs[1 : WARM if first < 3 else 1]:
        function(item)
    return first, *each(function, inputs[WARM:], seconds, average)


def agrum_posteriors(path, engine, names, cases):
    import pyagrum as gum

    network = gum.loadBN(path)
    built, inference = once(lambda: getattr(gum, engine)(network))

    def ask(evidence):
        inference.setEvidence(evidence)
        inference.makeInference()
        return [inference.posterior(name).toarray() for name in names]

    first, seconds, answers = warmed(ask, cases)
    return built + first, seconds, [np.concatenate(answer) for answer in answers]


@functools.cache
def posteriors_timings():
    rows = []
    for name, path, model in networks():
        rng = np.random.default_rng(0)
        cases = [{v: world[v] for v in observable(model, rng)} for world in worlds(model, 200)]
        model = tc.load(path)
        first, seconds, answers = warmed(
            lambda evidence, model=model: [
                t.to_numpy() for t in model.posteriors(evidence).values()
            ],
            cases,
        )
        peers = {
            e: r for e in ENGINES if (r := apart(agrum_posteriors, path, e, model.variables, cases))
        }
        for _, _, theirs in peers.values():
            agree(map(np.concatenate, answers), theirs)
        rows.append(
            [
                Row(name, t, {e: r[k] for e, r in peers.items()})
                for k, t in enumerate((first, seconds))
            ]
        )
    return rows


@workload(mean=30, least=5)
def posteriors():
    """Every variable's posterior as an array, under fresh evidence on ten leaves."""
    return [later for _, later in posteriors_timings()]


@workload(mean=1, least=1)
def posteriors_first_call():
    """The first such call, planning included, where pyAgrum's takes over 100 ms."""
    return [row for row, _ in posteriors_timings() if min(row.peers.values(), default=1) > 0.1]


def agrum_posterior(path, engine, cases, same):
    import pyagrum as gum

    inference = getattr(gum, engine)(network := gum.loadBN(path))
    inference.setTargets({cases[0][0]})
    inference.setEvidence(cases[0][1])

    def ask(case):
        target, evidence = case
        if same:
            inference.updateEvidence(evidence)
        else:
            inference.setTargets({target})
            inference.setEvidence(evidence)
        return inference.posterior(target).toarray()

    return warmed(ask, cases, 1.0, statistics.median if same else statistics.mean)[
        1:
    ], network.size()


def precompiled_einsum(model, target, observed, rows=None):
    """opt_einsum on the pruned tables, cut at the evidence, on the better of two paths."""
    import opt_einsum as oe

    kept = set(ancestors(model, [target, *observed]))
    tables = [t for t in model.tables if t.variables[-1] in kept]
    symbol = {v: oe.get_symbol(k + 1) for k, v in enumerate(model.variables)}
    arrays = [t.to_numpy() / t.to_numpy().sum(-1, keepdims=True) for t in tables]
    cuts = [[v for v in t.variables if v in observed] for t in tables]
    arrays = [
        np.moveaxis(a, [t.variables.index(v) for v in cut], range(len(cut))).copy()
        for a, t, cut in zip(arrays, tables, cuts)
    ]
    batch = "a" if rows else ""
    terms = [
        batch * bool(cut) + "".join(symbol[v] for v in t.variables if v not in cut)
        for t, cut in zip(tables, cuts)
    ]
    equation = f"{','.join(terms)}->{batch}{symbol[target]}"
    shapes = [(rows,) * bool(rows and cut) + a.shape[len(cut) :] for a, cut in zip(arrays, cuts)]
    # Its greedy path is hopeless on some networks, so it may have ours.
    ours = model.plan(target, observed)
    paths = [
        oe.contract_path(equation, *shapes, shapes=True, optimize=o)
        for o in ("greedy", ours.path if len(ours.shapes) == len(shapes) else "greedy")
    ]
    path, info = min(paths, key=lambda found: found[1].opt_cost)
    constants = [k for k, cut in enumerate(cuts) if not cut]
    operands = [a if k in constants else s for k, (a, s) in enumerate(zip(arrays, shapes))]
    expression = oe.contract_expression(equation, *operands, constants=constants, optimize=path)
    varying = [(a, cut) for a, cut in zip(arrays, cuts) if cut]

    def ask(codes):
        joint = expression(*(a[tuple(codes[v] for v in cut)] for a, cut in varying))
        return joint / joint.sum(-1, keepdims=True)

    return ask, float(info.largest_intermediate)


def ask_posterior(model, case):
    return model.posterior(*case).to_numpy()


@workload(mean=10, least=2)
def posterior_repeated():
    """One posterior, with the same variables observed at new values."""
    for name, path, model in networks():
        target, observed = question(model, np.random.default_rng(1))
        cases = [(target, {v: world[v] for v in observed}) for world in worlds(model, 500)]
        _, seconds, answers = warmed(functools.partial(ask_posterior, model), cases)
        positions = {v: {s: k for k, s in enumerate(model.states[v])} for v in observed}
        einsum, _ = precompiled_einsum(model, target, observed)
        peers = {
            "opt_einsum": warmed(
                lambda c, f=einsum, p=positions: f({v: p[v][s] for v, s in c[1].items()}),
                cases,
                0.3,
            )[1:]
        }
        if found := apart(agrum_posterior, path, ENGINES[0], cases, True):
            peers["pyAgrum"] = found[0]
        for _, theirs in peers.values():
            agree(answers, theirs)
        yield Row(name, seconds, {peer: result[0] for peer, result in peers.items()})


@workload(mean=2, least=1)
def posterior_new():
    """One posterior with a new target and new observed variables: the mean, planning included."""
    for name, path, model in networks():
        rng = np.random.default_rng(2)
        questions = [question(model, rng) for _ in range(300)]
        cases = [
            (t, {v: w[v] for v in observed})
            for (t, observed), w in zip(questions, worlds(model, 300))
        ]
        ask = functools.partial(ask_posterior, tc.load(path))
        _, seconds, answers = warmed(ask, cases, 3.0, statistics.mean)
        peers = {
            e: r[0]
            for e in ENGINES
            if (r := apart(agrum_posterior, path, e, cases, False, seconds=20))
        }
        for _, theirs in peers.values():
            agree(answers, theirs)
        yield Row(name, seconds, {peer: result[0] for peer, result in peers.items()})


@workload(mean=5, least=2)
def posterior_batch():
    """One posterior for each of 50,000 rows of a frame with ten columns."""
    for name, _, model in networks():
        target, observed = question(model, np.random.default_rng(1))
        # Where a row is slow for everyone, fewer rows are timed.
        rows = int(min(50_000, max(256, 4e9 / model.plan(target, observed).operations)))
        frame = model.sample(rows, seed=0)[observed]
        seconds, answer = timed(lambda m=model, t=target, f=frame: m.posterior_batch(t, f))
        _, largest = precompiled_einsum(model, target, observed, 2)
        timings = []
        for block in {rows, *(min(rows, max(1, int(cells / largest))) for cells in (2**18, 2**23))}:
            if block * largest < 2**27:
                einsum, _ = precompiled_einsum(model, target, observed, block)

                def ask(einsum=einsum, frame=frame, block=block):
                    codes = {v: frame[v].cat.codes.to_numpy() for v in frame}
                    starts = range(0, len(frame) - block + 1, block)
                    return np.concatenate(
                        [einsum({v: c[k : k + block] for v, c in codes.items()}) for k in starts]
                    )

                taken, theirs = timed(ask, warm=0)
                agree([answer[: len(theirs)]], [theirs], 1e-9)
                timings.append(taken * rows / len(theirs))
        yield Row(f"{name}, {rows:,} rows", seconds, {"opt_einsum": min(timings)})


def agrum_explanations(path, cases):
    import pyagrum as gum

    inference = gum.LazyPropagation(network := gum.loadBN(path))

    def ask(evidence):
        inference.setEvidence(evidence)
        return inference.mpe().todict(withLabels=True)

    return warmed(ask, cases)[1:], network.size()


def toulbar2_explanations(path, cases):
    """Its time is that of solving alone: the problem is read again for each case, untimed."""
    import pytoulbar2

    model = tc.load(path)
    times, answers = [], []
    with tempfile.TemporaryDirectory() as folder:
        model.save(uai := f"{folder}/model.uai")
        for evidence in cases[WARM:]:
            problem = pytoulbar2.CFN(resolution=7, verbose=-1)
            problem.Read(uai)
            for variable, state in evidence.items():
                problem.Assign(model.variables.index(variable), model.states[variable].index(state))
            taken, (states, *_) = once(problem.Solve)
            times.append(taken)
            answers.append({v: model.states[v][s] for v, s in zip(model.variables, states)})
            if sum(times) > 1 or len(times) == 10:
                break
    return (statistics.median(times), answers), None


@workload(mean=5, least=1)
def most_probable():
    """The best explanation under fresh evidence on ten leaves."""
    for name, path, model in networks():
        rng = np.random.default_rng(3)
        cases = [{v: world[v] for v in observable(model, rng)} for world in worlds(model, 100)]
        _, seconds, answers = warmed(
            lambda e, m=model: m.most_probable(e)[0].log_probability, cases
        )
        runs = {"pyAgrum": agrum_explanations, "toulbar2": toulbar2_explanations}
        peers = {}
        for peer, run in runs.items():
            if found := apart(run, path, cases, seconds=10):
                theirs = [
                    model.log_probability({**a, **e}) for a, e in zip(found[0][1][:3], cases[WARM:])
                ]
                assert all(mine > other - 1e-6 for mine, other in zip(answers, theirs))
                if np.allclose(answers[: len(theirs)], theirs, atol=1e-2):
                    peers[peer] = found[0][0]
        yield Row(name, seconds, peers)


def agrum_samples(path, count):
    import pyagrum as gum

    generator = gum.BNDatabaseGenerator(network := gum.loadBN(path))
    return once(lambda: generator.drawSamples(count))[0], network.size()


def pgmpy_samples(path, count):
    from pgmpy.sampling import BayesianModelSampling

    sampler = BayesianModelSampling(tc.load(path).to_pgmpy())
    return once(lambda: sampler.forward_sample(count, show_progress=False))[0], None


@workload(mean=10, least=2)
def sample():
    """100,000 samples from a model just loaded. Peers are timed on a fifth as many, and scaled."""
    for name, path, model in networks():
        model.sample(10_000)
        seconds, frame = once(functools.partial(tc.load(path).sample, 100_000, seed=0))
        root = model.variables[0]
        agree(
            [frame[root].value_counts(normalize=True, sort=False)],
            [model.posterior(root).to_numpy()],
            0.01,
        )
        runs = {"pyAgrum": agrum_samples, "pgmpy": pgmpy_samples}
        yield Row(
            name,
            seconds,
            {p: 5 * r[0] for p, run in runs.items() if (r := apart(run, path, 20_000, seconds=15))},
        )


def uai_marginals(path):
    posteriors = tc.load(path).posteriors(tc.load_evidence(str(path).removesuffix(".gz") + ".evid"))
    return np.concatenate([posteriors[str(k)].to_numpy() for k in range(len(posteriors))])


def agrum_uai_marginals(path, evidence):
    import pyagrum as gum

    def ask():
        network = gum.loadMRF(path)
        inference = gum.ShaferShenoyMRFInference(network)
        inference.setEvidence({int(variable): state for variable, state in evidence.items()})
        inference.makeInference()
        return np.concatenate([inference.posterior(k).toarray() for k in range(network.size())])

    return once(ask)


@workload(mean=5, least=1)
def uai():
    """All marginals of a competition instance, from file to answer."""
    folder = DATA / "uai" / "mar_pr"
    load_kernels()
    for path in sorted(folder.glob("*.uai.gz")):
        name = path.name.removesuffix(".uai.gz")
        if wanted(name):
            seconds, answer = once(functools.partial(uai_marginals, path))
            with tempfile.TemporaryDirectory() as scratch:
                # pyAgrum reads a table's cells in another order, so it gets a file in its own.
                tc.load(path).save(plain := Path(scratch) / "model.uai", dialect="agrum")
                found = apart(
                    agrum_uai_marginals, str(plain), tc.load_evidence(folder / f"{name}.uai.evid")
                )
            answered = found and np.isfinite(found[1]).all()
            if answered:
                agree([answer], [found[1]], 1e-3)
            yield Row(name, seconds, {"pyAgrum": found[0]} if answered else {})
