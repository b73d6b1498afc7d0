import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats

import ebm_jax as ebm
from ebm_jax import noise
from tests.oracle import P_VALUE

uniform = jax.jit(noise.uniform, static_argnums=1)


def are_independent_uniforms(first, second):
    counts = np.histogram2d(np.ravel(first), np.ravel(second), 32, [[0, 1], [0, 1]])[0]
    return stats.chisquare(counts.ravel()).pvalue > P_VALUE


@pytest.mark.parametrize("lag", [1, 2, 500, 784, 2**16])
def test_elements_of_a_draw_are_independent(key, lag):
    blocks = np.asarray(uniform(key, (2**20 // lag, 2, lag)))
    assert are_independent_uniforms(blocks[:, 0], blocks[:, 1])


def test_independence_test_detects_a_weak_hash():
    values = np.arange(2**20, dtype=np.uint32) * np.uint32(0x9E3779B9) / 2**32
    assert not are_independent_uniforms(values[::2], values[1::2])


def test_neighboring_seeds_are_independent(seed):
    assert are_independent_uniforms(*(uniform(jax.random.key(seed + i), (2**20,)) for i in (0, 1)))


@pytest.mark.optimized
def test_one_unit_is_independent_over_a_million_steps(key):
    draw_steps = jax.jit(jax.vmap(lambda i: uniform(jax.random.fold_in(key, i), (2,))))
    steps = np.asarray(draw_steps(np.arange(2**20)))
    assert are_independent_uniforms(steps[::2, 0], steps[1::2, 0])
    assert are_independent_uniforms(steps[:, 0], steps[:, 1])


def test_rare_events_have_the_expected_frequency(key):
    count = int((np.asarray(uniform(key, (10**7,))) < 1e-4).sum())
    assert stats.binomtest(count, 10**7, 1e-4).pvalue > P_VALUE


@pytest.mark.optimized
def test_normal_samples_are_gaussian_and_bounded(key):
    values = np.asarray(jax.jit(noise.normal, static_argnums=1)(key, (2**24,)))
    assert np.abs(values).max() < 5.5
    assert stats.kstest(values[: 10**6], "norm").pvalue > P_VALUE


def test_raw_and_typed_keys_give_the_same_numbers(seed):
    raw = jax.random.PRNGKey(seed)
    typed = jax.random.key(seed)
    np.testing.assert_array_equal(uniform(raw, (9,)), uniform(typed, (9,)))


def test_distinct_binary_rows_have_distinct_fingerprints():
    rows = (np.arange(2**10)[:, None] >> np.arange(10) & 1).astype(np.float32)
    assert len(np.unique(jax.jit(noise.fingerprint)(rows))) == len(rows)


def are_uncorrelated(streams):
    """Test that no two columns are correlated at a lag of 0, 1 or 2 steps."""
    centered = np.asarray(streams, float) - 0.5
    lagged = np.hstack([centered[2:], centered[1:-1], centered[:-2]])
    z = np.corrcoef(lagged.T)[np.triu_indices(lagged.shape[1], 1)] * len(lagged) ** 0.5
    return 2 * stats.norm.sf(np.abs(z).max()) * len(z) > P_VALUE


@pytest.mark.slow
@pytest.mark.optimized
def test_units_chains_steps_and_devices_are_uncorrelated_over_a_million_updates(key):
    model = ebm.rbm.from_arrays(np.zeros((3, 3)), np.zeros(3), np.zeros(3))
    trainer = ebm.pcd(optax.sgd(0.0), num_sweeps=1, num_chains=2, centered=False, axis_name="d")
    rows = jnp.zeros((1, 3))

    def sample_streams(_):
        def sample_hidden(step):
            state, _ = trainer.step(trainer.init(key, model, rows).replace(step=step), rows)
            return state.estimator_state.position[1].ravel()

        return jax.vmap(sample_hidden)(jnp.arange(2**20))

    streams = np.hstack(jax.pmap(sample_streams, "d")(jnp.zeros(2)))
    assert are_uncorrelated(streams)
    streams[::100, 7] = streams[::100, 1]
    assert not are_uncorrelated(streams)


@pytest.mark.slow
@pytest.mark.optimized
def test_both_layers_of_a_chain_are_uncorrelated_over_a_million_sweeps(key):
    model = ebm.rbm.from_arrays(np.zeros((3, 3)), np.zeros(3), np.zeros(3))
    start = (jnp.zeros((2, 3)),) * 2
    layers = ebm.chains.run_chain(key, ebm.gibbs.sweep, model, start, num_samples=2**20)[1]
    assert are_uncorrelated(np.hstack([np.asarray(x).reshape(2**20, -1) for x in layers]))
