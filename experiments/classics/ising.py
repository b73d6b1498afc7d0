"""The periodic 2-D Ising model against its exact solution, and couplings learned from samples."""

from itertools import product
from typing import Any

import jax
import networkx as nx
import numpy as np
import tyro
from scipy.special import logsumexp

import ebm_jax as ebm
from experiments import common

TEMPERATURES = (2.0, 2.269185, 3.0)


def compute_exact_log_partition(side: int, beta: float) -> float:
    """Evaluate Kaufman's (1949) formula for a side × side torus with J = 1."""
    angles = np.pi * np.arange(2 * side) / side
    gammas = np.arccosh(np.maximum(np.cosh(2 * beta) / np.tanh(2 * beta) - np.cos(angles), 1))
    gammas[0] = 2 * beta + np.log(np.tanh(beta))  # it changes sign at the critical point
    factors = np.array(
        [2 * f(side * gammas[offset::2] / 2) for offset in (0, 1) for f in (np.cosh, np.sinh)]
    )
    total = logsumexp(np.log(np.abs(factors)).sum(1), b=np.sign(factors).prod(1))
    return float(total - np.log(2) + side**2 / 2 * np.log(2 * np.sinh(2 * beta)))


def compute_exact_energy(side: int, beta: float, step: float = 1e-6) -> float:
    return (
        compute_exact_log_partition(side, beta - step)
        - compute_exact_log_partition(side, beta + step)
    ) / (2 * step)


def evaluate_lattice(key: jax.Array, side: int, temperature: float) -> dict[str, Any]:
    model = ebm.boltzmann.from_ising(np.zeros(side**2), nx.grid_2d_graph(side, side, periodic=True))
    estimates = ebm.thermodynamics(key, model, temperature, method="annealing", num_samples=100)
    row: dict[str, Any] = {"side": side, "temperature": temperature}
    for name, compute_exact in {
        "log_partition": compute_exact_log_partition,
        "internal_energy": compute_exact_energy,
    }.items():
        value, error = getattr(estimates, name)
        expected = compute_exact(side, 1 / temperature)
        row[name] = {
            "value": value,
            "error": error,
            "exact": expected,
            "z": (value - expected) / error,
        }
    print(row, flush=True)
    return row


def recover_couplings(
    key: jax.Array, num_spins: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Return a spin glass's couplings, and those learned from 20,000 exact samples."""
    upper = np.triu(rng.normal(0, num_spins**-0.5, (num_spins, num_spins)), 1)
    pairs = np.triu_indices(num_spins, 1)
    true_model = ebm.boltzmann.from_ising(rng.normal(0, 0.1, num_spins), upper + upper.T)
    sample_key, init_key, key = jax.random.split(key, 3)
    rows = ebm.sample(sample_key, true_model, 20_000)
    initial_model = ebm.boltzmann.init(init_key, rows)
    couplings = {"true": upper[pairs]}
    for name, trainer in {"pcd": ebm.pcd(), "mple": ebm.mple()}.items():
        model = ebm.fit(key, trainer, initial_model, rows, num_epochs=20).model
        couplings[name] = ebm.boltzmann.to_ising(model).J[pairs]
        ebm.sample(key, model, method="annealing")  # raises unless the checks pass
    return couplings


def main(options: common.Options) -> None:
    cases = [(4, 3.0)] if options.quick else list(product((16, 32), TEMPERATURES))
    key, *keys = jax.random.split(jax.random.key(options.seed), 1 + len(cases))
    rows = [evaluate_lattice(key, *case) for key, case in zip(keys, cases, strict=True)]
    couplings = recover_couplings(
        key, 6 if options.quick else 20, np.random.default_rng(options.seed)
    )
    expected = couplings.pop("true")
    correlations = {name: np.corrcoef(expected, x)[0, 1] for name, x in couplings.items()}
    print(correlations)

    with common.open_figure("ising", options, 2) as (left, right):
        grid = np.linspace(1.9, 3.1, 100)
        for side in sorted({row["side"] for row in rows}):
            (line,) = left.plot(
                grid,
                [compute_exact_energy(side, 1 / t) / side**2 for t in grid],
                label=f"L = {side}",
            )
            for row in (row for row in rows if row["side"] == side):
                value, error = (
                    row["internal_energy"][name] / side**2 for name in ("value", "error")
                )
                left.errorbar(row["temperature"], value, error, fmt=".", color=line.get_color())
        left.set(
            xlabel="temperature", ylabel="energy per spin", title="exact (lines) and AIS (points)"
        )
        for name, learned in couplings.items():
            right.plot(expected, learned, ".", label=f"{name}, r = {correlations[name]:.4f}")
        right.set(xlabel="true coupling", ylabel="learned coupling")
        left.legend()
        right.legend()
    common.write_results("ising", options, {"lattices": rows, "recovery": correlations})


if __name__ == "__main__":
    main(tyro.cli(common.Options))
