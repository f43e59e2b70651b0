"""Forward and backward passes in torch, beside opt_einsum with a batch axis."""

import functools
import operator

import numpy as np
import opt_einsum

import tensorcomp as tc
from tests.benchmarks.harness import DATA, Row, timed, wanted, workload

ROWS = 4096
SEARCHES = ["auto", "random-greedy"]
NETWORKS = ["asia", "sachs", "child", "alarm", "hepar2"]


def hidden_markov(states, steps):
    random = np.random.default_rng(0)
    tables = [tc.Table(random.dirichlet(np.ones(states)), "x0")]
    for k in range(steps - 1):
        tables.append(tc.Table(random.dirichlet(np.ones(states), states), [f"x{k}", f"x{k + 1}"]))
    return functools.reduce(operator.rshift, tables)


def cases():
    for name in filter(wanted, NETWORKS):
        yield name, tc.load(DATA / f"bif/{name}.bif.gz")
    for states, steps in [(8, 30), (64, 15)]:
        if wanted(name := f"chain of {steps} with {states} states"):
            yield name, hidden_markov(states, steps)


def compare(name, model, device):
    """Both sides get a likelihood for each row on every variable, and find every gradient."""
    import torch

    def leaf(values):
        return torch.tensor(values, dtype=torch.float32, device=device, requires_grad=True)

    random, tables = np.random.default_rng(0), model.tables
    arrays = [leaf(table.to_numpy()) for table in tables]
    # Near 1, so that the peer, which does not rescale, stays within float32.
    rows = {v: leaf(random.uniform(0.5, 1.5, (ROWS, len(s)))) for v, s in model.states.items()}
    inputs = [*arrays, *rows.values()]

    def finished(logs):
        gradients = torch.autograd.grad(logs.sum(), inputs)
        if device == "cuda":
            torch.cuda.synchronize()
        return logs, gradients

    def ours():
        built = tc.Model(
            model.expression, [tc.Table(x, t.variables) for x, t in zip(arrays, tables)]
        )
        return finished(built.log_probability({v: tc.Likelihood(x) for v, x in rows.items()}))

    letters = {v: opt_einsum.get_symbol(k + 1) for k, v in enumerate(model.variables)}
    terms = ["".join(letters[v] for v in table.variables) for table in tables]
    equation = ",".join(terms + [f"a{letters[v]}" for v in rows]) + "->a"
    # opt_einsum's own searches can go astray on the batch axis, so it also runs on our path.
    shapes = [np.ones(x.shape) for x in inputs]
    plans = [opt_einsum.contract_path(equation, *shapes, optimize=search) for search in SEARCHES]
    paths = {
        "opt_einsum": min(plans, key=lambda plan: plan[1].opt_cost)[0],
        "opt_einsum on our path": tc.einsum_plan(equation, *shapes).path,
    }
    peers = {}
    for peer, path in paths.items():
        run = opt_einsum.contract_expression(equation, *map(np.shape, shapes), optimize=path)
        # The peer is spared the denominators, which are 1 here.
        peers[peer], expected = timed(lambda run=run: finished(run(*inputs).log()), warm=2)
    seconds, found = timed(ours, warm=20)  # Enough for it to decide to compile.
    torch.testing.assert_close(found[0], expected[0], atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(found[1][len(arrays) :], expected[1][len(arrays) :])
    return Row(name, seconds, peers)


@workload(mean=2, least=2)
def gradients():
    """Log-probabilities of 4,096 rows and their gradients, in torch. Ours rebuilds its model."""
    import torch

    for name, model in cases():
        yield compare(name, model, "cpu")
        if torch.cuda.is_available():
            yield compare(f"{name} on {torch.cuda.get_device_name()}", model, "cuda")
