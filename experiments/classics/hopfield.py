"""The capacity of each storage rule, recall of corrupted digits, and escape from mixtures."""

import warnings
from itertools import combinations
from typing import Any

import jax
import numpy as np
import tyro

import ebm_jax as ebm
from experiments import common

hopfield = ebm.hopfield
_LOADS = {
    "hebbian": [0.05, 0.1, 0.12, 0.13, 0.14, 0.15, 0.16, 0.17, 0.18, 0.2, 0.3],
    "storkey": [0.1, 0.2, 0.3, 0.35, 0.4, 0.45, 0.5],
    "pseudo-inverse": [0.1, 0.3, 0.5, 0.6, 0.7, 0.8, 0.9],
}
_QUICK_LOADS = [0.05, 0.3]
_MAX_CUES = 100
_MIN_OVERLAP = 0.95


def compute_recall_overlaps(key: jax.Array, model: Any, cues: Any) -> np.ndarray:
    """Return the overlap of the state recalled from cue i with pattern i."""
    return np.diagonal(
        hopfield.overlaps(model, hopfield.recall(key, model, cues, num_sweeps=50)[0])
    )


def measure_capacity(
    key: jax.Array, num_units: int, rng: np.random.Generator, quick: bool
) -> dict[str, Any]:
    """Return, by rule and load, the fraction of cues with 5% flipped that are recalled."""
    patterns = rng.choice([-1.0, 1.0], (num_units, num_units))
    curves = {}
    for rule, loads in _LOADS.items():
        model = None
        num_patterns = 0
        curves[rule] = {}
        for load in _QUICK_LOADS if quick else loads:
            start = num_patterns
            num_patterns = round(load * num_units)
            with warnings.catch_warnings(action="ignore"):  # the higher loads exceed the capacity
                model = hopfield.store(patterns[start:num_patterns], rule, model=model)
            key, noise_key, recall_key = jax.random.split(key, 3)
            cues = hopfield.flip(noise_key, patterns[: min(num_patterns, _MAX_CUES)], 0.05)
            curves[rule][load] = float(
                (compute_recall_overlaps(recall_key, model, cues) >= _MIN_OVERLAP).mean()
            )
        print(rule, curves[rule], flush=True)
    return curves


def measure_digit_recall(key: jax.Array, options: common.Options) -> dict[str, float]:
    """Return the fraction of stored digits that are recalled exactly from cues with 20% flipped."""
    data = ebm.datasets.digits() if options.quick else ebm.datasets.mnist()
    num_patterns = 5 if options.quick else 20
    patterns = data.train[:num_patterns] > 0.5
    noise_key, key = jax.random.split(key)
    cues = hopfield.flip(noise_key, patterns, 0.2)
    with warnings.catch_warnings(action="ignore"):  # correlated patterns are unstable by this rule
        hebbian = hopfield.store(patterns, "hebbian")
    recalled = {
        "default": hopfield.recall(key, hopfield.store(patterns), cues)[0],
        "hebbian": hopfield.recall(key, hebbian, cues)[0],
        "hebbian, cooled": hopfield.recall(
            key, hebbian, cues, temperature=hopfield.cooling(0.5, 0.1)
        )[0],
    }
    options.output_directory.mkdir(parents=True, exist_ok=True)
    ebm.images.save(options.output_directory / "hopfield_digits.png", {"cues": cues, **recalled})
    return {name: float((states == patterns).all(1).mean()) for name, states in recalled.items()}


def measure_mixture_escape(
    key: jax.Array, num_units: int, rng: np.random.Generator, num_sets: int
) -> dict[str, float]:
    """Return the fraction of mixtures of three out of five patterns that converge to a pattern."""
    schedules = {"deterministic": 0.0, "cooled": hopfield.cooling(0.5, 0.1, 300)}
    fractions: dict[str, list[float]] = {name: [] for name in schedules}
    for set_key in jax.random.split(key, num_sets):
        patterns = rng.choice([-1.0, 1.0], (5, num_units))
        model = hopfield.store(patterns, "hebbian")
        cues = hopfield.mix(patterns[np.array(list(combinations(range(5), 3)))])
        for name, temperature in schedules.items():
            states, _ = hopfield.recall(set_key, model, cues, temperature=temperature)
            fractions[name].append(
                float((hopfield.overlaps(model, states).max(1) >= _MIN_OVERLAP).mean())
            )
    return {name: float(np.mean(values)) for name, values in fractions.items()}


def main(options: common.Options) -> None:
    keys = jax.random.split(jax.random.key(options.seed), 3)
    rng = np.random.default_rng(options.seed)
    num_units = 200 if options.quick else 2000
    results = {
        "units": num_units,
        "capacity": measure_capacity(keys[0], num_units, rng, options.quick),
        "digits": measure_digit_recall(keys[1], options),
        "mixtures": measure_mixture_escape(
            keys[2], max(num_units // 2, 200), rng, 1 if options.quick else 10
        ),
    }
    print(results["digits"], results["mixtures"])
    with common.open_figure("hopfield", options) as (axes,):
        for rule, curve in results["capacity"].items():
            axes.plot(curve.keys(), curve.values(), "o-", label=rule, markersize=3)
        axes.axvline(0.138, color="grey", linestyle=":", label="0.138")
        axes.set(
            xlabel="patterns per unit",
            ylabel="fraction recalled",
            title=f"N = {num_units}, 5% flipped",
        )
        axes.legend(fontsize="small")
    common.write_results("hopfield", options, results)


if __name__ == "__main__":
    main(tyro.cli(common.Options))
