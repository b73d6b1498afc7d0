"""A log-likelihood with its standard error and its method."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from ebm_jax.inference.annealing import Estimate
from ebm_jax.inference.rows import Binarize


@dataclass(frozen=True)
class Likelihood:
    """The result of `log_likelihood`. `float()` gives the value, and `str()` a one-line summary.

    Attributes:
        log_likelihood: The mean in nats per example, in the data's own units.
        standard_error: The Monte Carlo error from log Z and from sampled hidden states.
        log_partition: The log Z that was used.
        method: How log Z was obtained.
        converged: Whether the estimate passed its checks. If not, it is probably too low.
        is_bound: Whether the value is a variational lower bound.
        binarized: How values in (0, 1) were binarized, if there were any.
        per_row: The log-likelihood of each row, `(rows,)`.
        forward: The log-likelihood by AIS, which is biased high.
        reverse: The log-likelihood by RAISE, which is biased low.
        num_temperatures: The length of the final annealing schedule.
        num_draws: The importance samples per row, for a VAE.
        elbo: The evidence lower bound, for a VAE.
        num_incomplete: The number of rows whose missing values were marginalized.
    """

    log_likelihood: float
    standard_error: float
    log_partition: float
    method: Literal["exact", "ais", "raise", "importance", "given"]
    converged: bool
    is_bound: bool
    binarized: Binarize | None
    per_row: np.ndarray = field(repr=False)
    forward: Estimate | None = None
    reverse: Estimate | None = None
    num_temperatures: int | None = None
    num_draws: int | None = None
    elbo: float | None = None
    num_incomplete: int = 0

    def __float__(self) -> float:
        return self.log_likelihood

    def __str__(self) -> str:
        notes = ["exact log Z" if self.is_bound or self.method != "exact" else "exact"]
        if self.method == "given":
            notes = ["log Z as given"]
        if self.forward and self.reverse:
            notes = [f"AIS {self.forward.value:.2f}, RAISE {self.reverse.value:.2f}"]
        if self.num_draws:
            notes = [f"{self.num_draws} importance samples, biased low", f"ELBO {self.elbo:.2f}"]
        if not self.converged:
            reason = "more samples raise it" if self.num_draws else "this is the lower estimate"
            notes.append(f"NOT CONVERGED, so {reason}")
        if self.num_incomplete:
            notes.append(f"missing values marginalized in {self.num_incomplete} rows")
        if self.binarized:
            is_sampled = self.binarized == "sample"
            notes.append("stochastically binarized" if is_sampled else "thresholded at 0.5")
        error = f" ± {self.standard_error:.2f}" if self.standard_error else ""
        value = f"{'at least ' * self.is_bound}{self.log_likelihood:.2f}{error}"
        return f"{value} nats per example ({'; '.join(notes)})"


def compute_mean_error(errors: np.ndarray, fingerprints: np.ndarray, weights: np.ndarray) -> float:
    """Return the standard error of a weighted mean over rows. Duplicate rows share their noise."""
    groups = np.unique(fingerprints, return_inverse=True)[1]
    return float(np.linalg.norm(np.bincount(groups, weights * errors)) / weights.sum())


def pool_likelihoods(
    parts: Sequence[Likelihood], fractions: np.ndarray, per_row: np.ndarray
) -> Likelihood:
    """Combine independent results for groups of rows that have these fractions of the weight."""

    def average(estimates: Sequence[Estimate | None]) -> Estimate | None:
        if None in estimates:
            return None
        values, errors = np.array(estimates).T
        return Estimate(float(fractions @ values), float(np.linalg.norm(fractions * errors)))

    overall = average([Estimate(x.log_likelihood, x.standard_error) for x in parts])
    assert overall is not None
    return replace(
        min(parts, key=lambda part: part.converged),
        log_likelihood=overall.value,
        standard_error=overall.standard_error,
        log_partition=float(fractions @ [part.log_partition for part in parts]),
        per_row=per_row,
        forward=average([part.forward for part in parts]),
        reverse=average([part.reverse for part in parts]),
        num_temperatures=max(part.num_temperatures or 0 for part in parts) or None,
    )
