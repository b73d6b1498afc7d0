"""The encoder problem of Ackley, Hinton and Sejnowski (1985).

Two groups of visible units are clamped to the same one-hot pattern, and are connected only through
the hidden units. As in the paper, the patterns are noisy, the step size is constant so that a run
can escape a poor code, and a run stops once every pattern is learned.
"""

from dataclasses import dataclass
from itertools import combinations, product

import jax
import numpy as np
import optax
import tyro

import ebm_jax as ebm
from experiments import common

_CHECK_INTERVAL = 50


@dataclass(frozen=True)
class Options(common.Options):
    max_steps: int = 20_000
    rate: float = 0.2


def train_encoders(size: int, num_hidden: int, num_seeds: int, options: Options) -> np.ndarray:
    """Return, per seed, the maximum number of learned patterns and the number of updates.

    A pattern is learned if the exact probability of its second half, given the first, exceeds 1/2.
    """
    groups = range(size), range(size, 2 * size)
    hidden = range(2 * size, 2 * size + num_hidden)
    edges = [x for group in groups for x in (*combinations(group, 2), *product(group, hidden))]
    patterns = np.tile(np.eye(size), 2)
    probabilities = np.tile(np.where(patterns, 0.85, 0.2 / size), (2, 1))
    trainer = ebm.pcd(optax.sign_sgd(options.rate), num_sweeps=3, num_chains=len(probabilities))

    halves = np.array(list(product((0, 1), repeat=size)))
    rows = np.concatenate(np.broadcast_arrays(np.eye(size)[:, None], halves), axis=-1)
    is_correct = (halves == np.eye(size)[:, None]).all(-1)

    @jax.jit
    def run_interval(key: jax.Array, state: ebm.TrainState) -> tuple[ebm.TrainState, jax.Array]:
        def run_update(_: jax.Array, state: ebm.TrainState) -> ebm.TrainState:
            batch = jax.random.bernoulli(jax.random.fold_in(key, state.step), probabilities)
            return trainer.step(state, batch)[0]

        state = jax.lax.fori_loop(0, _CHECK_INTERVAL, run_update, state)
        completions = jax.nn.softmax(-ebm.rbm.free_energy(state.model, rows))
        return state, ((completions * is_correct).sum(1) > 0.5).sum()

    init = jax.jit(trainer.init)
    outcomes = []
    for keys in jax.random.split(jax.random.key(options.seed), (num_seeds, 3)):
        model = ebm.boltzmann.init(keys[0], patterns, num_hidden, edges=edges)
        state = init(keys[1], model, patterns)
        max_learned = 0
        while max_learned < size and state.step < options.max_steps:
            state, num_learned = run_interval(keys[2], state)
            max_learned = max(max_learned, int(num_learned))
        outcomes.append((max_learned, int(state.step)))
    return np.array(outcomes).T


def main(options: Options) -> None:
    num_seeds = 4 if options.quick else 100
    hidden_sizes = [] if options.quick else [1, 2, 3, 4, 5]
    num_learned, steps = train_encoders(4, 2, num_seeds, options)
    results = {
        "solved": int((num_learned == 4).sum()),
        "seeds": num_seeds,
        "median_steps": np.median(steps),
    }
    print(results, flush=True)
    counts = {size: train_encoders(8, size, 5, options)[0] for size in hidden_sizes}
    means = {size: float(x.mean()) for size, x in counts.items()}
    with common.open_figure("encoder", options) as (axes,):
        deviations = [x.std() for x in counts.values()]
        axes.errorbar(
            hidden_sizes,
            list(means.values()),
            deviations,
            fmt="o-",
            label="mean and s.d. of 5 seeds",
        )
        axes.plot(
            hidden_sizes, np.minimum(2 ** np.array(hidden_sizes), 8), "k:", label="distinct codes"
        )
        axes.set(
            xlabel="hidden units",
            ylabel="patterns learned",
            title="8-H-8 encoder",
            xticks=hidden_sizes,
        )
        axes.legend(fontsize="small")
    common.write_results("encoder", options, results | {"held": means})


if __name__ == "__main__":
    main(tyro.cli(Options))
