"""Public networks and competition instances, against peers and published answers."""

import gzip
import math
import tracemalloc

import numpy as np
import pytest

import tensorcomp as tc

NETWORKS = "alarm andes asia barley cancer child diabetes earthquake hepar2 link munin munin1"
NETWORKS += " munin4 pathfinder sachs survey water"
MARGINALS = "Alchemy_11 CSP_11 CSP_12 DBN_11 Grids_12 Grids_15 ObjectDetection_11 Pedigree_11"
MARGINALS += (
    " Pedigree_12 Promedus_14 Promedus_24 Promedus_30 Segmentation_11 linkage_14 linkage_16"
)


def leaf_evidence(model, count):
    inner = {parent for table in model.tables for parent in table.variables[:-1]}
    world = model.sample(1, seed=0).iloc[0]
    leaves = [variable for variable in model.variables if variable not in inner]
    return {leaf: world[leaf] for leaf in leaves[:: max(1, len(leaves) // count)][:count]}


def peer_posteriors(path, name, evidence, variables):
    if name == "child":  # pyAgrum can't read its labels.
        readwrite = pytest.importorskip("pgmpy.readwrite")
        from pgmpy.inference import VariableElimination

        engine = VariableElimination(readwrite.BIFReader(str(path)).get_model())
        return [engine.query([v], evidence, show_progress=False).values for v in variables]
    gum = pytest.importorskip("pyagrum")
    engine = gum.LazyPropagation(network := gum.loadBN(str(path)))
    engine.setEvidence(evidence)
    answers = []
    for variable in variables:
        engine.setTargets({variable})
        answers.append(engine.posterior(variable).toarray())
    assert network.size() >= len(variables)
    return answers


@pytest.mark.parametrize("name", NETWORKS.split())
def test_posteriors_agree_with_a_peer(data, tmp_path, name):
    packed = data / "bif" / f"{name}.bif.gz"
    (plain := tmp_path / "network.bif").write_bytes(gzip.decompress(packed.read_bytes()))
    model = tc.load(packed)
    evidence = leaf_evidence(model, 2 if name in ("link", "munin1") else 5)
    hidden = [variable for variable in model.variables if variable not in evidence]
    variables = hidden[:: max(1, len(hidden) // 6)]
    expected = peer_posteriors(plain, name, evidence, variables)
    for _ in range(3):
        posteriors = model.posteriors(evidence)
        for variable, theirs in zip(variables, expected, strict=True):
            np.testing.assert_allclose(posteriors[variable].to_numpy(), theirs, atol=2e-5)
            np.testing.assert_allclose(
                model.posterior(variable, evidence).to_numpy(), theirs, atol=2e-5
            )


@pytest.mark.parametrize("name", ["link", "munin1"])
def test_the_widest_networks_fit_in_memory(data, name):
    model = tc.load(data / "bif" / f"{name}.bif.gz")
    evidence = leaf_evidence(model, 10)
    tracemalloc.start()
    try:
        for _ in range(2):
            model.posteriors(evidence)
        assert tracemalloc.get_traced_memory()[1] < 2e9
    finally:
        tracemalloc.stop()


def instance(data, name):
    stem = data / "uai" / f"{name}.uai"
    return tc.load(f"{stem}.gz"), tc.load_evidence(f"{stem}.evid")


def published(data, name, kind):
    return np.array((data / "uai" / f"{name}.uai.{kind}").read_text().split()[1:], float)


@pytest.mark.parametrize("name", [f"mar_pr/{name}" for name in MARGINALS.split()])
def test_published_marginals(data, name):
    model, evidence = instance(data, name)
    posteriors = model.posteriors(evidence)
    arrays = [posteriors[str(k)].to_numpy() for k in range(len(posteriors))]
    found = np.concatenate([[len(arrays)], *([len(array), *array] for array in arrays)])
    np.testing.assert_allclose(found, published(data, name, "MAR"), atol=2e-6)
    np.testing.assert_allclose(
        model.log_total(evidence) / math.log(10), published(data, name, "PR"), 6e-6
    )


@pytest.mark.parametrize("name", ["pr_only/2bitcomp_5.cnf", "pr_only/c432.isc.cnf"])
def test_published_model_counts(data, name):
    model, evidence = instance(data, name)
    np.testing.assert_allclose(
        model.log_total(evidence) / math.log(10), published(data, name, "PR"), 1e-10
    )


def test_an_instance_out_of_reach_is_refused(data):
    model, evidence = instance(data, "pr_only/log-1.cnf")
    with pytest.raises(tc.TooLargeError, match="operations"):
        model.log_total(evidence)


def test_a_bayes_file_that_is_not_conditional_is_a_plain_product(data):
    model, evidence = instance(data, "bayes/pedigree1")
    assert model.log_total(evidence) / math.log(10) == pytest.approx(-17.932053, abs=1e-6)


def test_the_best_explanation_of_pedigree9(data):
    model = tc.load(data / "uai" / "map" / "pedigree9.uai.gz")
    (best,) = model.most_probable()
    cost = -sum(
        math.log(t.to_numpy()[tuple(best.assignment[v] for v in t.variables)]) for t in model.tables
    )
    assert cost == pytest.approx(282.997, abs=1e-3)
    assert best.log_probability == pytest.approx(-cost - model.log_total())
