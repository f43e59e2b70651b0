"""`CompositionalModule`, and models under `torch.compile`."""

import copy
import pickle

import numpy as np
import pytest

import tensorcomp as tc

torch = pytest.importorskip("torch")

from tensorcomp.torch import CompositionalModule  # noqa: E402


def network():
    g = tc.Table([[1, 0, 1], [1, 2, 5]], ["A", "B"])
    return tc.Table([3, 1], "A") >> g >> tc.Table([[1, 2], [3, 1], [1, 1]], ["B", "C"])


def test_it_starts_as_its_model_and_takes_floats_as_likelihoods():
    module, rows = CompositionalModule(network(), dtype=torch.float64), torch.rand(4, 3)
    ours = module({"B": rows, "C": 1}, "A").detach()
    for posterior, row in zip(ours, rows.numpy()):
        expected = network().posterior("A", {"B": tc.Likelihood(row), "C": 1})
        np.testing.assert_allclose(posterior, expected)


def test_training_reaches_the_maximum_likelihood_and_keeps_zeros():
    frame = network().sample(500, seed=0).astype(int)
    start = tc.Model(
        network().expression, [t.with_values(np.ones(t.nnz)) for t in network().tables]
    )
    module = CompositionalModule(start, dtype=torch.float64)
    optimiser = torch.optim.LBFGS(module.parameters(), max_iter=60, line_search_fn="strong_wolfe")

    def loss():
        optimiser.zero_grad()
        value = -module(frame).mean()
        value.backward()
        return value

    optimiser.step(loss)
    best = tc.fit(frame, start.expression, smoothing=0).marginal(["A", "B", "C"])
    np.testing.assert_allclose(module.model().posterior(["A", "B", "C"]), best, atol=1e-4)
    assert module.model().log_probability({"A": 0, "B": 1}) == -np.inf


def test_it_is_saved_copied_and_moved_like_any_module(tmp_path):
    module, evidence = CompositionalModule(network()), {"B": torch.tensor([0, 1])}
    with torch.no_grad():
        module.tables[0] += torch.tensor([0.0, 2.0])
    loaded = CompositionalModule(network())
    loaded.load_state_dict(module.state_dict())
    module.model().save(tmp_path / "learned.tcz")
    for other in (loaded, copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        torch.testing.assert_close(other(evidence), module(evidence))
    saved = tc.load(tmp_path / "learned.tcz").log_probability({"B": 1})
    assert saved == pytest.approx(module(evidence)[1].item(), 1e-5)
    assert module.to("meta")({"B": evidence["B"].to("meta")}).is_meta


def test_a_module_compiles_into_one_graph():
    module = CompositionalModule(network())
    rows = torch.rand(4, 2, requires_grad=True)

    def loss(rows):
        evidence = {"C": rows.softmax(1), "A": torch.tensor([0, 1, -1, 1])}
        return module(evidence).sum() + module(evidence, "B")[:, 0].sum()

    compiled = torch.compile(loss, backend="aot_eager", fullgraph=True)
    inputs = [rows, *module.parameters()]
    ours, expected = (torch.autograd.grad(f(rows), inputs) for f in (compiled, loss))
    torch.testing.assert_close(ours, expected)


def test_a_model_can_be_built_inside_a_compiled_function():
    def loss(f, g):
        model = tc.Model("A > AB", [tc.Table(f.exp(), "A"), tc.Table(g.exp(), ["A", "B"])])
        return model.posterior("A", {"B": 1}).to_array()[0] + tc.einsum("i,ij->", f, g)

    compiled = torch.compile(loss, backend="aot_eager")
    for _ in range(2):
        inputs = torch.randn(2, requires_grad=True), torch.randn(2, 3, requires_grad=True)
        ours, expected = (torch.autograd.grad(f(*inputs), inputs) for f in (compiled, loss))
        torch.testing.assert_close(ours, expected)
