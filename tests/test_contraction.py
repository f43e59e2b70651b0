import tracemalloc

import numpy as np
import pytest

from tensorcomp.errors import OutOfRangeError, TooLargeError
from tensorcomp.kernels import contraction, conversion, jit, ranges, threads
from tensorcomp.kernels.choice import Extents, kernel_for
from tensorcomp.kernels.contraction import contract, densified, divide, entries, sum_out
from tensorcomp.kernels.tensor import Dense, Sparse
from tensorcomp.semifields import LOG, MIN_SUM, REAL, SEMIFIELDS
from tests.tensors import (
    OPERATIONS,
    assert_same_cells,
    cells_of,
    cells_of_array,
    random_array,
    random_values,
    slow_einsum,
)

COMPILED = ["real", "min-sum", "boolean"]


@pytest.fixture(autouse=True)
def compiled():
    jit.worth_compiling(np.inf)


@pytest.fixture
def interpreted(monkeypatch):
    for module in (jit, contraction, conversion, ranges):
        monkeypatch.setattr(module, "worth_compiling", lambda work: False)


@pytest.fixture
def eager_threads(monkeypatch):
    """Three threads, however small the job."""
    monkeypatch.setattr(threads, "cores", lambda: 3)
    for module in (threads, jit):
        monkeypatch.setattr(module, "PARALLEL_WORK", 16)


def random_tensor(rng, name, indices, sizes, count):
    shape = tuple(sizes[i] for i in indices)
    if np.prod(shape, dtype=float) < 3000 and len(shape) < 30 and rng.random() < 0.4:
        return Dense(indices, random_array(rng, name, shape, rng.choice([0.02, 0.3, 1])))
    count = int(rng.integers(count))
    # Few of the states of a long axis occur, so that operands meet.
    coords = tuple(rng.integers(min(n, 25), size=count) * (n // 25 or 1) for n in shape)
    return Sparse(indices, shape, coords, random_values(rng, name, count), False)


def cells(tensor, name, indices=None):
    tensor = tensor.ordered(tensor.indices if indices is None else indices)
    if isinstance(tensor, Dense):
        return cells_of_array(tensor.values, name)
    keys = list(zip(*(column.tolist() for column in tensor.coords)))
    assert not tensor.distinct or len(set(keys)) == len(keys)
    assert not tensor.ascending or keys == sorted(keys)
    return cells_of(tensor.coords, tensor.values, name)


def check(a, b, keep, name, mask=None):
    semifield = SEMIFIELDS[name]
    result = contract(a, b, keep, semifield, mask)
    assert sorted(result.indices) == sorted(keep) and result.values.dtype == a.values.dtype
    terms = [(x.indices, cells(x, name)) for x in (a, b)]
    found = [(result.indices, cells(result, name))]
    if mask is not None:
        terms, found = ([*x, (mask.indices, cells(mask, name))] for x in (terms, found))
    expected = slow_einsum(terms, keep, name)
    assert_same_cells(slow_einsum(found, keep, name), expected)
    if mask is None:
        listed = entries(result.ordered(keep), semifield)
        assert listed.ascending and len(listed.values) == len(expected)
        assert_same_cells(cells(listed, name), expected)
    return result


def check_random_steps(name, steps, count):
    rng = np.random.default_rng(count)
    for _ in range(steps):
        sizes = [int(n) for n in rng.choice([1, 2, 3, 7, 40, 300, 9000, 2**40, 2**62], 5)]
        first, second = (tuple(rng.permutation(5)[: rng.integers(4)].tolist()) for _ in "ab")
        keep = tuple(i for i in rng.permutation(5).tolist() if i in first + second)
        a, b = (random_tensor(rng, name, indices, sizes, count) for indices in (first, second))
        check(a, b, keep[: rng.integers(len(keep) + 1)], name)


@pytest.mark.parametrize("name", OPERATIONS)
def test_random_steps_as_python(name, interpreted):
    check_random_steps(name, 80, 40)


@pytest.mark.parametrize("name", COMPILED)
def test_random_steps_compiled_and_threaded(name, eager_threads):
    check_random_steps(name, 150, 120)


def graph(rng, name, indices, shape, count, skew=3):
    coords = tuple((rng.random(count) ** skew * n).astype(np.intp) for n in shape)
    return Sparse(indices, shape, coords, random_values(rng, name, count), False)


@pytest.mark.parametrize("name", COMPILED)
@pytest.mark.parametrize(
    "shape", [(300, 200, 5000), (400, 90, 150), (9, 5000, 12), (3000, 30, 3000), (90, 4000, 10**6)]
)
def test_short_middling_and_full_rows(name, shape, eager_threads):
    rng = np.random.default_rng(0)
    a, b = graph(rng, name, (0, 1), shape[:2], 500), graph(rng, name, (1, 2), shape[1:], 900)
    check(a, b, (0, 2), name)
    check(a, b, (2, 0), name)


@pytest.mark.parametrize("name", COMPILED)
@pytest.mark.parametrize("rows", [200, 4000, 2**50])
def test_sparse_times_dense(name, rows, eager_threads):
    rng = np.random.default_rng(0)
    b = Dense((2, 1, 3), random_array(rng, name, (3, 70, 5), 0.7))
    check(graph(rng, name, (0, 1), (rows, 70), 400), b, (0, 2, 3), name)


@pytest.mark.parametrize("name", COMPILED)
@pytest.mark.parametrize("keep", [(0, 2), (2, 1, 0)])
def test_a_mask_leaves_out_only_what_it_would_cancel(name, keep, eager_threads):
    rng = np.random.default_rng(1)
    a, b, mask = (graph(rng, name, pair, (900, 900), 700, 5) for pair in [(0, 1), (1, 2), (2, 0)])
    result = check(a, b, keep, name, mask)
    assert result.values.size < contract(a, b, keep, SEMIFIELDS[name]).values.size / 4


def test_more_than_64_axes():
    rng = np.random.default_rng(2)
    states = rng.integers(2, size=(200, 40))
    a = Sparse(tuple(range(140)), (2,) * 140, tuple(states[:140]), np.arange(1.0, 41), True)
    b = Sparse(tuple(range(60, 200)), (2,) * 140, tuple(states[60:]), np.arange(1.0, 41), True)
    assert len(check(a, b, (*range(70), *range(130, 200)), "real").values) == 40


def test_storage_follows_real_density():
    rng = np.random.default_rng(3)
    a = Dense(tuple(range(16)), random_array(rng, "real", (2,) * 16, 0.002))
    b = Dense(tuple(range(8, 24)), random_array(rng, "real", (2,) * 16, 0.002))
    assert isinstance(check(a, b, tuple(range(24)), "real"), Sparse)
    full = [Dense(pair, random_array(rng, "real", (30, 30), 0.8)) for pair in [(0, 1), (1, 2)]]
    assert isinstance(check(*(x.sparse(0) for x in full), (0, 2), "real"), Dense)


def test_kernels_are_named_from_sizes():
    square = Extents.of((0, 1), (1, 2), (0, 2), {0: 1000, 1: 1000, 2: 1000})
    assert kernel_for(square, None, None, REAL) == "blas"
    assert kernel_for(square, None, 900_000, MIN_SUM) == "blocked"
    assert kernel_for(square, 5000, None, REAL) == "gather"
    assert kernel_for(square, 5000, 5000, REAL) == "sparse"


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize("shape", [(1, 301, 270, 67), (9, 13, 35, 300), (1, 5, 4000, 9)])
def test_dense_matrix_products(name, shape, eager_threads):
    rng = np.random.default_rng(4)
    stack, rows, inner, columns = shape
    density = 0.08 if name == "boolean" and inner < 1000 else 0.7
    a = random_array(rng, name, (inner, stack, rows), density)
    b = random_array(rng, name, (stack, columns, inner), density)
    result = contract(Dense((2, 0, 1), a), Dense((0, 3, 2), b), (0, 1, 3), SEMIFIELDS[name])
    times = np.add if name in ("max-sum", "min-sum", "log") else np.multiply
    plus = {"max": np.maximum, "min": np.minimum, "log": np.logaddexp, "boo": np.logical_or}
    terms = times(a.transpose(1, 2, 0)[:, :, None], b[:, None])
    expected = (plus | {"gf2": np.bitwise_xor}).get(name[:3], np.add).reduce(terms, axis=3)
    found = densified(result, SEMIFIELDS[name]).ordered((0, 1, 3)).values
    assert found.dtype == a.dtype
    np.testing.assert_allclose(found, expected, rtol=1e-12)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-13), (np.float32, 1e-6)])
@pytest.mark.parametrize("spread", [1, 300, 1e4, 1e30])
def test_log_products_of_entries_far_apart(dtype, tolerance, spread):
    rng = np.random.default_rng(5)
    a, b = (rng.normal(0, spread, shape).astype(dtype) for shape in [(40, 150), (150, 50)])
    a[3], b[:, 7], a[5, ::2], b[1::2, 9] = -np.inf, -np.inf, -np.inf, -np.inf
    found = contract(Dense((0, 1), a), Dense((1, 2), b), (0, 2), LOG).ordered((0, 2)).values
    assert found.dtype == dtype
    expected = np.logaddexp.reduce(a.astype(float)[:, :, None] + b, axis=1)
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance * spread)


@pytest.mark.parametrize("size", [3, 60])
@pytest.mark.parametrize("stored", [lambda x: x, lambda x: x.sparse(0)])
def test_integers_are_exact_or_refused(size, stored):
    values = np.random.default_rng(6).integers(2**27, 2**28, (size, size))
    a, b = stored(Dense((0, 1), values)), stored(Dense((1, 2), values))
    found = densified(contract(a, b, (0, 2), REAL), REAL).ordered((0, 2)).values
    assert found.tolist() == (values.astype(object) @ values.astype(object)).tolist()
    with pytest.raises(OutOfRangeError, match="int64"):
        contract(a.holding(a.values << 9), b, (0, 2), REAL)
    with pytest.raises(OutOfRangeError, match="int64"):
        sum_out(a.holding(a.values << 34), (), REAL)


@pytest.mark.parametrize("name", ["real", "min-sum"])
@pytest.mark.parametrize("size", [6, 10**12])
def test_division_by_repeated_and_absent_entries(name, size):
    rng = np.random.default_rng(7)
    a = random_tensor(rng, name, (0, 1), [5000, size], 300)
    b = random_tensor(rng, name, (1,), [5000, size], 20)
    inverses = {key: 1 / x if name == "real" else -x for key, x in cells(b, name).items()}
    expected = slow_einsum([((0, 1), cells(a, name)), ((1,), inverses)], (0, 1), name)
    assert expected
    assert_same_cells(cells(divide(a, b, SEMIFIELDS[name]), name, (0, 1)), expected)


def peak_bytes(function):
    function()
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("shape", [(10**5, 10**5, 10**5), (2000, 2000, 2000), (300, 10**4, 10**5)])
def test_peak_memory_is_near_operands_and_result(shape):
    rng = np.random.default_rng(8)
    a = graph(rng, "real", (0, 1), shape[:2], 10**5, 1.5)
    b = graph(rng, "real", (1, 2), shape[1:], 10**5, 1.5)
    result, peak = peak_bytes(lambda: contract(a, b, (0, 2), REAL))
    size = result.values.nbytes * (3 if isinstance(result, Sparse) else 1)
    assert peak < 3 * 24 * 2 * 10**5 + size


def test_a_result_past_the_limit_is_refused_before_it_is_allocated():
    hub, spokes, ones = np.zeros(10**5, np.intp), np.arange(10**5), np.ones(10**5)
    a = Sparse((0, 1), (10**5, 10**5), (spokes, hub), ones, True)
    for b in (a.on((2, 1)), Dense((2,), ones)):

        def attempt(b=b):
            with pytest.raises(TooLargeError):
                contract(a, b, (0, 2), REAL, limit=10**8)

        assert peak_bytes(attempt)[1] < 2 * 10**7
