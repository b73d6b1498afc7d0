import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import optax
import pytest
import scipy.sparse

import ebm_jax as ebm
from ebm_jax import boltzmann
from ebm_jax.network import graph
from ebm_jax.units import Bernoulli, Categorical, Spin
from tests import cases, oracle


@pytest.fixture(params=cases.MACHINES, ids=str)
def machine(request, rng):
    return cases.machine(rng, *request.param)


@pytest.mark.slow
def test_energies_likelihoods_and_samples_match_enumeration(key, machine, tmp_path):
    model, truth = machine
    ebm.save(tmp_path / "model.safetensors", model)
    model = ebm.load(tmp_path / "model.safetensors", unit_types=[cases.Ternary])
    energies = jax.jit(boltzmann.energy)(model, *cases.by_layer(model, truth.states))
    np.testing.assert_allclose(energies, truth.energies(), atol=1e-5)
    weights = scipy.sparse.csr_array(boltzmann.weights(model)).toarray()
    np.testing.assert_allclose(weights, truth.weights, atol=1e-6)
    rows, probabilities = truth.marginal()
    score = ebm.log_likelihood(key, model, rows)
    assert (score.method, score.is_bound) == ("exact", False)
    np.testing.assert_allclose(score.per_row, np.log(probabilities), atol=1e-5)
    assert oracle.follows(ebm.sample(key, model, 20_000), rows, probabilities)


@pytest.mark.slow
def test_gibbs_sweep_preserves_and_converges_to_the_distribution(key, rng, machine):
    model, truth = machine
    run = jax.jit(lambda x, count: ebm.gibbs.run(key, model, x, count, temperature=1.5))
    start = truth.draw(rng, 20_000, 1.5)
    for joint, count in ((start, 1), (start[[0] * len(start)], 60)):
        end = np.hstack(run(cases.by_layer(model, joint), count))
        assert (end != joint).any(1).mean() > 0.3
        assert oracle.follows(end, truth.states, truth.probabilities(1.5))


def test_parallel_update_of_coupled_sites_does_not_preserve_the_distribution(key, rng):
    model, truth = cases.machine(rng, "spin", (5, 0))
    field = ebm.network.field(model, model.state(truth.draw(rng, 20_000)), 0)
    assert not oracle.follows(model.visible.sample(key, field), truth.states, truth.probabilities())


@pytest.mark.slow
@pytest.mark.parametrize("sparse", [False, True])
def test_long_ring_has_exact_neighbor_correlation(key, sparse):
    # 131 sites give blocks of unequal length, and three colors.
    ring = nx.cycle_graph(131)
    couplings = 0.5 * nx.to_scipy_sparse_array(ring)
    model = boltzmann.from_ising(np.zeros(131), couplings if sparse else couplings.toarray())
    (spins,) = jax.jit(ebm.gibbs.run)(key, model, (jnp.ones((500, 131)),), 50)
    assert oracle.averages_to(spins * np.roll(spins, 1, 1), np.tanh(0.5))


@pytest.mark.slow
def test_gibbs_sweep_supports_coupled_gaussian_sites(key, rng):
    model, truth = cases.machine(rng, "gaussian", (2, 0))
    start = truth.draw(rng, 20_000)
    (end,) = jax.jit(ebm.gibbs.run)(key, model, model.state(start), 3)
    assert oracle.follows(end, truth.states, truth.probabilities())
    with pytest.raises(ebm.InputError, match="Z is infinite"):
        ebm.sample(key, boltzmann.create(model.visible, [[0, 3], [3, 0]]))


def test_two_unit_machine_has_known_log_partition_and_gradient():
    model = boltzmann.create(Bernoulli.create(2), [[0, 1], [1, 0]])
    assert ebm.rbm.log_partition(model) == pytest.approx(1.743668)
    gradient = jax.jit(jax.grad(lambda x: -boltzmann.energy(x, [1, 1]) - ebm.rbm.log_partition(x)))(
        model
    )
    np.testing.assert_allclose(
        boltzmann.weights(gradient), [[0, 0.524633], [0.524633, 0]], atol=1e-6
    )


@pytest.mark.slow
def test_ais_is_unbiased_with_three_temperatures(key, machine):
    model, truth = machine
    value, error = ebm.ais(key, model, num_temperatures=3, num_chains=100_000)
    assert abs(value - truth.log_partition()) < oracle.STANDARD_ERRORS * error < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("case", [cases.MACHINES[i] for i in (0, 2, 5, 7)], ids=str)
def test_exact_and_pcd_gradients_match_enumeration(key, rng, case):
    model, truth = cases.machine(rng, *case, strength=0.5)
    rows = truth.draw(rng, 2)[:, : truth.num_visible]
    clamped = np.mean([truth.correlations(truth.given(row)) for row in rows], axis=0)
    expected = (clamped - truth.correlations(truth.probabilities())) * (truth.weights != 0)

    def compute_update(trainer, key):
        updated = trainer.step(trainer.init(key, model, rows), rows)[0].model
        return jax.tree.map(jnp.subtract, updated, model)

    def get_dense_weights(difference):
        return scipy.sparse.csr_array(boltzmann.weights(difference)).toarray()

    exact = ebm.exact(optax.sgd(1.0), centered=False)
    np.testing.assert_allclose(
        get_dense_weights(jax.jit(compute_update, static_argnums=0)(exact, key)),
        expected,
        atol=1e-5,
    )
    pcd = ebm.pcd(optax.sgd(1.0), num_sweeps=40, num_chains=2, clamped_sweeps=20, centered=False)
    updates = jax.jit(jax.vmap(lambda key: compute_update(pcd, key)))(
        jax.random.split(key, (4000,))
    )
    means = jax.tree.map(lambda x: np.asarray(x).reshape(100, 40, *x.shape[1:]).mean(1), updates)
    estimates = [get_dense_weights(jax.tree.map(lambda x, i=i: x[i], means)) for i in range(100)]
    assert oracle.averages_to(estimates, expected)


@pytest.mark.slow
def test_pseudo_likelihood_matches_enumeration(rng):
    for case in [case for case in cases.MACHINES if case[1][1] == 0]:
        model, truth = cases.machine(rng, *case)
        sites = np.repeat(np.arange(model.visible.num_sites), model.visible.site_widths)
        rows, p = truth.marginal()
        expected = sum(
            np.log(p / ((rows[:, None] == rows)[..., sites != site].all(-1) @ p))
            for site in np.unique(sites)
        )
        np.testing.assert_allclose(ebm.pseudo_likelihood(model, rows), expected, atol=1e-5)


@pytest.mark.slow
def test_pseudo_likelihood_marginalizes_uncoupled_hidden_units(rng):
    coupled_model, truth = cases.machine(rng, "bernoulli", (3, 2))
    with pytest.raises(ebm.InputError, match="exact only"):
        ebm.pseudo_likelihood(coupled_model, np.zeros((1, 3)))
    truth.weights[3:, 3:] = 0
    rows, p = truth.marginal()
    expected = sum(np.log(p / (p + p[np.arange(8) ^ bit])) for bit in (1, 2, 4))
    model = coupled_model.replace(couplings=coupled_model.couplings[:2])
    np.testing.assert_allclose(ebm.pseudo_likelihood(model, rows), expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("trainer", [ebm.mple(), ebm.pcd()], ids=["mple", "pcd"])
@pytest.mark.parametrize("edges", [None, nx.complete_graph(5)], ids=["dense", "sparse"])
def test_training_recovers_couplings_from_samples(key, rng, trainer, edges):
    _, truth = cases.machine(rng, "spin", (5, 0), strength=0.3)
    rows = truth.draw(rng, 20_000)
    run = ebm.fit(key, trainer, boltzmann.init(key, rows, edges=edges), rows, num_epochs=10)
    assert abs(boltzmann.weights(run.model) - truth.weights).max() < 0.06


@pytest.mark.slow
def test_likelihood_is_exact_when_hidden_states_are_summed_in_blocks(rng, key):
    model, truth = cases.machine(rng, "categorical", (1, 4))
    rows, probabilities = truth.marginal()
    np.testing.assert_allclose(
        ebm.log_likelihood(key, model, rows).per_row, np.log(probabilities), atol=1e-4
    )


@pytest.mark.slow
def test_many_coupled_hidden_units_give_a_lower_bound(key, rng):
    model, truth = cases.machine(rng, "bernoulli", (2, 13), strength=0.3)
    rows, probabilities = truth.marginal()
    score = ebm.log_likelihood(key, model, rows)
    assert score.is_bound
    gaps = np.log(probabilities) - score.per_row
    assert 0 < gaps.min() <= gaps.max() < 0.3


@pytest.mark.slow
@pytest.mark.parametrize("sparse", [False, True])
def test_fill_in_returns_the_conditional_mean(key, rng, sparse):
    model, truth = cases.machine(rng, "bernoulli", (3, 2), sparse)
    rows = np.tile([1, np.nan, np.nan], (200, 1))
    filled = boltzmann.fill_in(key, model, rows, np.array([True, False, False]), num_sweeps=100)
    assert oracle.averages_to(filled, truth.given([1]) @ truth.states[:, :3])


@pytest.mark.slow
def test_simulated_annealing_finds_the_ground_state(key, rng):
    model, truth = cases.machine(rng, "spin", (10, 2))
    state, energies = boltzmann.simulated_annealing(key, model, np.linspace(3, 0, 100))
    np.testing.assert_allclose(boltzmann.energy(model, *state), energies, atol=1e-4)
    assert energies.min() == pytest.approx(truth.energies().min(), abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("num_hidden", [0, 2])
def test_machine_with_label_units_classifies(key, bits, kinds, num_hidden):
    labels = np.array(["a", "b", "c"])[kinds]
    model = ebm.classifier.init_machine(key, bits, num_hidden, labels=labels)
    trainer = ebm.classifier.hybrid(discriminative=0, generative=1, persistent=True)
    model = ebm.fit(key, trainer, model, bits, labels=labels, num_epochs=100).model
    assert ebm.error_rate(model, bits, labels) < 0.06
    joint = [np.hstack([bits, np.tile(label, (130, 1))]) for label in np.eye(3)]
    scores = np.stack([ebm.log_likelihood(key, model.top, rows).per_row for rows in joint], 1)
    np.testing.assert_allclose(
        ebm.class_probabilities(model, bits), jax.nn.softmax(scores), atol=1e-4
    )
    marginal = ebm.log_likelihood(key, model, bits).per_row
    np.testing.assert_allclose(marginal, jax.nn.logsumexp(scores, 1), atol=1e-4)
    assert ebm.sample(key, model, 200, label="b").mean(0).argsort()[-4:].sum() == 4 + 5 + 6 + 7
    assert ebm.reconstruction_error(model, bits).mean() < 1.5


@pytest.mark.parametrize("sparse", [False, True])
def test_ising_form_has_the_same_distribution(rng, sparse):
    model, truth = cases.machine(rng, "bernoulli", (3, 2), sparse)
    h, couplings = boltzmann.to_ising(model)
    assert scipy.sparse.issparse(couplings) == sparse
    energies = jax.jit(boltzmann.energy)(boltzmann.from_ising(h, couplings), 2 * truth.states - 1)
    np.testing.assert_allclose(jax.nn.softmax(-energies), truth.probabilities(), atol=1e-6)


def test_edge_formats_give_equal_weights():
    named = nx.Graph([("x", "y", {"weight": 2}), ("y", "z", {"weight": -1})])
    shuffled = nx.Graph([(2, 1, {"weight": -1}), (1, 0, {"weight": 2})])
    matrix = np.array([[0, 2, 0], [2, 0, -1], [0, -1, 0]])
    for couplings in (named, shuffled, {(1, 0): 2, (1, 2): -1}, scipy.sparse.coo_matrix(matrix)):
        assert (
            boltzmann.weights(boltzmann.from_ising([0, 0, 0], couplings)).toarray() == matrix
        ).all()
    assert boltzmann.weights(boltzmann.from_ising(np.zeros(4), nx.Graph([(3, 1)])))[1, 3] == 1
    potts = boltzmann.from_edges(Categorical.create(2, 3), [(0, 1)], 2.0)
    assert boltzmann.energy(potts, np.eye(3)[[[1, 1], [1, 2]]].reshape(2, 6)).tolist() == [-2, 0]


@pytest.mark.slow
def test_star_graph_uses_linear_memory_and_isolated_sites_are_updated(key):
    model = boltzmann.from_edges(Spin.create(2002), nx.star_graph(2000), 0.01)
    blocks = graph.make_color_blocks(model.couplings[0].graph, np.arange(2002))
    assert sum(block.arcs.size for block in blocks) <= 2 * 4000
    (spins,) = jax.jit(ebm.gibbs.run)(key, model, (jnp.ones((400, 2002)),), 100)
    assert oracle.averages_to((spins[:, :1] * spins[:, 1:-1]).mean(1), np.tanh(0.01))
    assert oracle.averages_to(spins[:, -1], 0)


SPINS = Spin.create(2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: boltzmann.create(SPINS, [[0, 1], [0, 0]]), r"symmetric, but \[0, 1\] is 1"),
        (
            lambda: boltzmann.from_ising([0, 0], scipy.sparse.csr_array([[0, 1], [2, 0]])),
            "symmetric",
        ),
        (lambda: boltzmann.create(SPINS, np.eye(2)), "self-coupling"),
        (lambda: boltzmann.from_ising([0, 0], scipy.sparse.eye_array(2)), "self-coupling"),
        (lambda: boltzmann.create(Categorical.create(1, 2), [[0, 1], [1, 0]]), "self-coupling"),
        (lambda: boltzmann.create(SPINS, np.zeros((3, 3))), "shape"),
        (lambda: boltzmann.create(SPINS, [[0, np.nan], [np.nan, 0]]), "NaN"),
        (lambda: boltzmann.from_edges(SPINS, [(0, 2)]), r"\(0, 2\) is out of range"),
        (lambda: boltzmann.from_edges(SPINS, nx.Graph([(0, 7)])), "out of range"),
        (lambda: boltzmann.from_ising([0, 0, 0], nx.Graph([("a", "b")])), "2 named nodes"),
        (lambda: boltzmann.to_ising(ebm.hopfield.store([1, -1])), r"machine\(\)"),
        (lambda: boltzmann.from_edges(SPINS, [(0, -1)]), "out of range"),
        (lambda: boltzmann.from_edges(SPINS, [(0, 1), (1, 0)]), "twice"),
        (lambda: boltzmann.from_edges(SPINS, [(0, 1, 0.5)]), "pairs"),
        (lambda: boltzmann.from_edges(SPINS, [(0, 1)], [1, 2]), "one weight each"),
        (lambda: boltzmann.from_edges(SPINS, [(0, 1)], colors=[0, 0]), "differ for adjacent sites"),
        (
            lambda: boltzmann.simulated_annealing(
                jax.random.key(0), boltzmann.from_ising([0], {}), [1, -1]
            ),
            "temp",
        ),
    ],
)
def test_invalid_input_is_rejected(call, message):
    with pytest.raises(ebm.InputError, match=message):
        call()
