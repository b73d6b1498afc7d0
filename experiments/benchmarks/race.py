"""The time that each library takes to train a 500-unit RBM to −92 nats on MNIST's test images.

For each learning rate, checkpoints are scored on validation images at geometrically spaced times.
The earliest checkpoint to reach the target there is scored on the test images, and so are its
successors until one reaches it on those too.
"""

import json
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import jax
import numpy as np
import tyro
from sklearn.neural_network import BernoulliRBM

import ebm_jax as ebm
from experiments import common
from experiments.benchmarks.peers import to_tensor

_BATCH_SIZE = 100
_NUM_SWEEPS = 3
_EPOCH_GROWTH = 1.3

# (training seconds, model), in order of increasing training length.
Checkpoints = Iterator[tuple[float, ebm.Network]]
Library = Literal["ebm_jax", "mixed", "scikit-learn", "rbms"]


@dataclass(frozen=True)
class Options(common.Options):
    libraries: tuple[Library, ...] = ("ebm_jax", "mixed", "scikit-learn", "rbms")
    """The libraries to measure. The others keep their entries in the results file."""
    budget: float = 160
    """The maximum training time per learning rate, in seconds."""
    rates: tuple[float, ...] = ()
    """Learning rates that replace each library's default list."""


def _iter_epoch_counts() -> Iterator[int]:
    num_epochs = 1
    while True:
        yield num_epochs
        num_epochs = max(round(num_epochs * _EPOCH_GROWTH), num_epochs + 1)


def train_ebm_jax(
    mixed_precision: bool, rows: np.ndarray, num_hidden: int, learning_rate: float, seed: int
) -> Checkpoints:
    """Use the defaults. The learning rate decays to zero, so each length is a separate run."""
    key = jax.random.key(seed)
    trainer = ebm.pcd(ebm.default_optimizer(learning_rate), mixed_precision=mixed_precision)
    compile_seconds = None
    for num_epochs in _iter_epoch_counts():
        start = time.perf_counter()
        model = ebm.rbm.init(key, rows, num_hidden)
        run = ebm.fit(key, trainer, model, rows, num_epochs=num_epochs)
        seconds = time.perf_counter() - start
        yield seconds + (compile_seconds or 0), run.model
        compile_seconds = compile_seconds or seconds - run.seconds


def _iter_checkpoints(
    run_epoch: Callable[[], Any], get_parameters: Callable[[], Any]
) -> Checkpoints:
    completed_epochs = 0
    seconds = 0.0
    for num_epochs in _iter_epoch_counts():
        start = time.perf_counter()
        for _ in range(num_epochs - completed_epochs):
            run_epoch()
        seconds += time.perf_counter() - start
        completed_epochs = num_epochs
        yield seconds, ebm.rbm.from_arrays(*map(np.array, get_parameters()))


def train_sklearn(
    rows: np.ndarray, num_hidden: int, learning_rate: float, seed: int
) -> Checkpoints:
    """Run the loop of `BernoulliRBM.fit`, from the same visible biases as the other libraries."""
    rbm = BernoulliRBM(
        num_hidden, learning_rate=learning_rate, batch_size=_BATCH_SIZE, n_iter=0, random_state=seed
    )
    rbm.fit(rows).intercept_visible_[:] = ebm.rbm.fit_units(rows).bias
    batches = np.split(rows, len(rows) // _BATCH_SIZE)
    rng = np.random.RandomState(seed)
    return _iter_checkpoints(
        lambda: [rbm._fit(batch, rng) for batch in batches],
        lambda: (rbm.components_.T, rbm.intercept_visible_, rbm.intercept_hidden_),
    )


def train_rbms(rows: np.ndarray, num_hidden: int, learning_rate: float, seed: int) -> Checkpoints:
    """Run rbms's default method, centered PCD with SGD, with ebm_jax's batch size and sweeps."""
    import torch
    from rbms.bernoulli_bernoulli.classes import BBRBM

    torch.manual_seed(seed)
    initial = ebm.rbm.init(jax.random.key(seed), rows, num_hidden)
    data = to_tensor(rows)
    model = BBRBM(*map(to_tensor, (ebm.rbm.weights(initial), *(x.bias for x in initial.layers))))
    model.init_grad()
    optimizer = torch.optim.SGD(model.parameters(), learning_rate, maximize=True, fused=True)
    chains = model.init_chains(_BATCH_SIZE, start_v=data[:_BATCH_SIZE])

    @torch.no_grad()
    def run_epoch() -> None:
        for indices in torch.randperm(len(data)).split(_BATCH_SIZE):
            positive = model.init_chains(_BATCH_SIZE, start_v=data[indices])
            chains.update(model.sample_state(chains=chains, n_steps=_NUM_SWEEPS))
            model.compute_gradient(data=positive, chains=chains, centered=True)
            optimizer.step()

    return _iter_checkpoints(run_epoch, lambda: [x.cpu().numpy() for x in model.parameters()])


# Each library's training function and learning rates.
_LIBRARIES = {
    "ebm_jax": (partial(train_ebm_jax, False), (0.01, 0.02, 0.005)),
    "mixed": (partial(train_ebm_jax, True), (0.01, 0.02, 0.005)),
    "scikit-learn": (train_sklearn, (0.015, 0.01, 0.03, 0.06)),
    "rbms": (train_rbms, (0.05, 0.1, 0.025)),
}


def measure_time_to_target(name: str, splits: list[np.ndarray], options: Options) -> dict[str, Any]:
    train, validation, test = splits
    train_model, learning_rates = _LIBRARIES[name]
    num_hidden = 12 if options.quick else 500
    target = -185 if options.quick else -92
    key = jax.random.key(options.seed)

    def estimate_score(model: ebm.Network, num_temperatures: int) -> float:
        estimate = ebm.ais(
            key, model, validation, num_temperatures=num_temperatures, num_chains=100
        )
        return float(-ebm.rbm.free_energy(model, validation).mean() - estimate.value)

    best = options.budget, None, None, None
    curves = {}
    for rate in options.rates or learning_rates[: 1 if options.quick else None]:
        if not options.quick:
            jax.clear_caches()  # each learning rate pays for its compilation
        checkpoints = train_model(train, num_hidden, rate, options.seed)
        for seconds, model in checkpoints:
            # A short AIS run is biased high, so a model that fails it needs no longer run.
            score = estimate_score(model, 51 if options.quick else 501)
            if score >= target and not options.quick:
                score = estimate_score(model, 4001)
            curves.setdefault(str(rate), []).append([seconds, score])
            print(name, rate, f"{seconds:.1f} s", f"{score:.2f}", flush=True)
            if score >= target and seconds < best[0]:
                best = seconds, model, checkpoints, rate
            if score >= target or seconds * _EPOCH_GROWTH > best[0]:
                break
    seconds, model, checkpoints, rate = best
    scoring_options = options.scoring_options or {"max_temperatures": 8000}
    while seconds < options.budget:
        score = ebm.log_likelihood(key, model, test, **scoring_options)
        print(name, "test", f"{seconds:.1f} s", score, flush=True)
        if score.log_likelihood >= target:
            return {
                "seconds": seconds,
                "rate": rate,
                "test": score.log_likelihood,
                "converged": score.converged,
                "validation": curves,
            }
        seconds, model = next(checkpoints)
    return {"seconds": None, "validation": curves}


def main(options: Options) -> None:
    mnist = common.load_mnist(options)
    rng = np.random.default_rng(options.seed)
    images, test = ((rng.random(x.shape) < x).astype(np.float32) for x in mnist[:2])
    validation, train = np.split(rng.permutation(images), [500 if options.quick else 2000])
    path = options.output_directory / "race.json"
    results = json.loads(path.read_text())["libraries"] if path.exists() else {}
    for name in options.libraries:
        result = measure_time_to_target(name, [train, validation, test], options)
        other_curves = results.get(name, {}).get("validation", {}) if options.rates else {}
        results[name] = result | {"validation": other_curves | result["validation"]}
        common.write_results("race", options, {"libraries": results})


if __name__ == "__main__":
    main(tyro.cli(Options))
