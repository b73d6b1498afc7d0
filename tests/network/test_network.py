import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import logsumexp, softmax

import ebm_jax as ebm
from ebm_jax.network import connect
from ebm_jax.network.couplings import Dense
from ebm_jax.units import Bernoulli, Gaussian
from tests import cases, oracle


@pytest.fixture
def three_layers(rng):
    kinds = "bernoulli", "spin", "categorical"
    units, tables = zip(*(cases.layer(kind, rng) for kind in kinds), strict=True)
    lower = rng.normal(0, 0.7, (2, 2))
    upper = rng.normal(0, 0.7, (6, 2))
    model = connect(units, [Dense(jnp.asarray(lower)), Dense(jnp.asarray(upper), (2, 1))])
    table = oracle.side_by_side(*tables)
    x, y, z = state = tuple(np.split(table.states, [2, 4], axis=1))
    energies = table.energies - ((x @ lower + z @ upper) * y).sum(1)
    return model, state, table.states, energies


def test_energy_and_log_partition_of_three_layers(three_layers):
    model, state, _, energies = three_layers
    np.testing.assert_allclose(jax.jit(ebm.network.free_energy)(model, state), energies, atol=1e-5)
    assert jax.jit(ebm.rbm.log_partition)(model) == pytest.approx(logsumexp(-energies), abs=1e-5)


def test_sweep_over_three_layers_preserves_the_distribution(key, rng, three_layers):
    model, state, states, energies = three_layers
    indices = rng.choice(len(states), 50_000, p=softmax(-energies))
    after, _ = jax.jit(ebm.gibbs.sweep)(key, model, tuple(x[indices] for x in state))
    assert oracle.follows(np.hstack(after), states, softmax(-energies))


def test_coupled_layers_cannot_both_be_marginalized(three_layers):
    model, state, *_ = three_layers
    with pytest.raises(ebm.InputError, match="two coupled layers"):
        ebm.network.free_energy(model, (state[0], None, None))


@pytest.mark.parametrize(("visible", "hidden"), cases.PAIRS)
def test_tempering_multiplies_the_energy(rng, visible, hidden):
    model, reference = cases.rbm(rng, visible, hidden)
    states = reference.visible.states[:, None], reference.hidden.states
    energies = jax.jit(lambda x: ebm.rbm.energy(x.tempered(0.5).tempered(0.6), *states))(model)
    np.testing.assert_allclose(energies, 0.3 * reference.energies(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("coupling", "is_finite"), [(0.99, True), (1.01, False)])
def test_unbounded_layers_can_make_z_infinite(coupling, is_finite):
    model = ebm.rbm.create(Gaussian.create(2), Gaussian.create(2), np.full((2, 2), coupling / 2))
    assert bool(jax.jit(ebm.network.has_finite_partition)(model)) == is_finite


def test_connect_rejects_mismatched_couplings():
    layers = [Bernoulli.create(3), Bernoulli.create(2)]
    with pytest.raises(ebm.InputError, match=r"shape \(3, 2\)"):
        connect(layers, [Dense(jnp.zeros((2, 3)))])
    with pytest.raises(ebm.InputError, match="two different layers"):
        connect(layers, [Dense(jnp.zeros((3, 3)), (0, 0))])


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_every_matrix_product_requests_the_highest_precision(key, platform):
    """A CPU ignores the requested precision, so this inspects the lowered program."""
    model, _ = cases.model_r()
    trainer = ebm.pcd(penalties=[ebm.penalties.Sparsity(1, 0.1)])
    rows = jnp.ones((4, 3))

    def train_and_evaluate(model):
        state = trainer.step(trainer.init(key, model, rows), rows)
        return state, ebm.rbm.log_partition(model), ebm.rbm.pseudo_likelihood(model, rows)

    program = jax.jit(train_and_evaluate).trace(model).lower(lowering_platforms=(platform,))
    lines = program.as_text().splitlines()
    products = [line for line in lines if "dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)


@pytest.mark.parametrize("layer", [0, 1])
def test_field_of_a_single_row_matches_its_field_in_a_batch(rng, layer):
    model, _ = cases.model_r()
    rows = rng.normal(size=(5, model.layers[1 - layer].width))

    @jax.jit
    def compute_field(x):
        return ebm.network.field(model, model.state(x, 1 - layer), layer)

    for fields in (
        jax.vmap(compute_field)(rows),
        np.concatenate([compute_field(row[None]) for row in rows]),
    ):
        np.testing.assert_allclose(fields, compute_field(rows), atol=1e-5)
