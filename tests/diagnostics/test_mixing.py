import numpy as np
import pytest
from scipy.signal import lfilter

import ebm_jax as ebm


def simulate_ar1(rng, correlation, shape=(4000, 50)):
    return lfilter([1], [1, -correlation], rng.normal(size=shape), axis=0)[200:]


@pytest.mark.parametrize("correlation", [-0.3, 0, 0.9])
def test_ar1_process_has_its_analytic_autocorrelation_time(rng, correlation):
    draws = simulate_ar1(rng, correlation)
    time = (1 + correlation) / (1 - correlation)
    assert ebm.mixing.autocorrelation_time(draws) == pytest.approx(time, rel=0.2)
    assert ebm.mixing.effective_sample_size(draws) == pytest.approx(draws.size / time, rel=0.2)
    assert ebm.mixing.r_hat(draws) < 1.02


def test_stuck_drifting_and_constant_chains_are_distinguished(rng):
    noise = rng.normal(size=(500, 4))
    stuck = noise + np.array([5, 5, 5, -5])
    drifting = noise + np.linspace(0, 5, 500)[:, None]
    draws = np.stack([noise, stuck, drifting, np.full_like(noise, 0.1)], axis=-1)
    r_hat = ebm.mixing.r_hat(draws)
    size = ebm.mixing.effective_sample_size(draws)
    assert r_hat[0] < 1.02 < 1.3 < r_hat[1:3].min()
    assert size[0] > 1000 > 20 > size[1:3].max()
    assert np.isnan([r_hat[3], size[3]]).all()


def test_one_dimensional_draws_are_rejected():
    with pytest.raises(ebm.InputError, match="steps, chains"):
        ebm.mixing.r_hat(np.arange(10))
