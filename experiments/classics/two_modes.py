"""An 8×8 spin RBM with two separated modes of mass 0.8 and 0.2, sampled by every method."""

from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import tyro

import ebm_jax as ebm
from ebm_jax.units import Spin
from experiments import common

_SIZE = 8


def main(options: common.Options) -> None:
    num_samples = 500 if options.quick else 10_000
    visible = Spin(jnp.full(_SIZE, np.log(0.8 / 0.2) / (2 * _SIZE), float))
    model = ebm.rbm.create(visible, Spin.create(_SIZE), np.full((_SIZE, _SIZE), 0.7))
    score_key, data_key, fit_key, key = jax.random.split(jax.random.key(options.seed), 4)
    states = np.array(list(product((-1, 1), repeat=_SIZE)))
    exact = np.exp(ebm.log_likelihood(score_key, model, states).per_row) @ (states.sum(1) > 0)

    # The ladder comes from training a second RBM on samples of this one.
    rows = ebm.sample(data_key, model, 2000)
    initial_model = ebm.rbm.init(fit_key, rows, _SIZE, hidden="spin")
    initial_model = initial_model.replace(
        couplings=(initial_model.couplings[0].replace(weights=abs(ebm.rbm.weights(initial_model))),)
    )
    ladder = ebm.fit(
        fit_key, ebm.ptt(), initial_model, rows, num_epochs=30 if options.quick else 200
    ).ladder
    num_sweeps = 1000 if options.quick else 10_000
    samplers = {
        "default, not exact": {"method": "annealing"},
        "parallel tempering": {"method": "pt"},
        "trajectory tempering": {"method": "ptt", "ladder": ladder},
        f"{num_sweeps:,} Gibbs sweeps": {"num_sweeps": num_sweeps},
    }
    fractions = {
        name: float((ebm.sample(key, model, num_samples, **sampling_options).sum(1) > 0).mean())
        for (name, sampling_options), key in zip(
            samplers.items(), jax.random.split(key, 4), strict=True
        )
    }
    error = float(np.sqrt(exact * (1 - exact) / num_samples))
    print(exact, error, fractions)
    with common.open_figure("two_modes", options) as (axes,):
        axes.barh(fractions.keys(), fractions.values(), xerr=2 * error)
        axes.axvline(exact, color="black", linestyle=":")
        axes.set(xlabel="fraction in the larger mode")
    common.write_results(
        "two_modes", options, {"exact": exact, "error": error, "shares": fractions}
    )


if __name__ == "__main__":
    main(tyro.cli(common.Options))
