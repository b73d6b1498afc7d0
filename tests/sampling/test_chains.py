import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ebm_jax as ebm
from tests import cases, oracle

chains = ebm.chains


def increment(key, model, state):
    return state + 1, {"noise": jax.random.uniform(key)}


def test_burn_in_and_thinning_select_the_expected_steps(key):
    last, recorded = chains.run_chain(key, increment, None, 0, num_samples=3, burn_in=5, thinning=2)
    assert (last, recorded.tolist()) == (11, [7, 9, 11])


def test_every_step_gets_a_distinct_key(key):
    def kernel(key, model, state):
        count, draws = state
        return (count + 1, draws.at[count].set(jax.random.bits(key))), {}

    start = 0, jnp.zeros(16, jnp.uint32)
    (_, draws), _ = chains.run_chain(key, kernel, None, start, num_samples=4, burn_in=4, thinning=3)
    assert len(np.unique(draws)) == 16


def test_average_observer_is_the_mean_of_the_record_observer(key):
    def run_observed(make_observer):
        observer = make_observer(
            lambda state, info: {"state": state, "is_low": info["noise"] < 0.3}
        )
        return chains.run_chain(key, increment, None, 0, num_samples=40, observer=observer)[1]

    cases.assert_trees_close(
        run_observed(chains.average),
        jax.tree.map(np.mean, jax.device_get(run_observed(chains.record))),
    )


def test_long_average_accumulates_no_rounding_error(key):
    observer = chains.average(lambda state, info: jnp.float32(0.1))
    _, mean = chains.run_chain(key, increment, None, 0, num_samples=10**6, observer=observer)
    assert mean == pytest.approx(0.1, rel=1e-6)


def test_gibbs_chains_converge_to_the_model_distribution(key):
    model, reference = cases.model_r()
    start = jnp.zeros((20_000, 3))
    samples = ebm.rbm.gibbs_chain(key, model, start, num_samples=2, burn_in=30, thinning=30)
    assert oracle.follows(samples.reshape(-1, 3), reference.visible.states, reference.marginal())
