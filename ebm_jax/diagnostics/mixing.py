"""Convergence diagnostics of Markov chains, computed in float64 NumPy.

All of them use the variance between chains, so chains that are stuck in different modes count as
unmixed even if each one decorrelates quickly.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy import signal

from ebm_jax.errors import InputError


def _split_chains(draws: ArrayLike) -> np.ndarray:
    """Split each chain in half, so that a trend appears as a difference between chains."""
    values = np.asarray(draws, np.float64)
    if values.ndim < 2 or len(values) < 4 or not values.size or not np.isfinite(values).all():
        raise InputError(
            "draws must be finite and have shape (steps, chains, ...) with at least 4 steps, "
            f"got shape {values.shape}"
        )
    half = len(values) // 2
    return np.concatenate([values[:half], values[-half:]], axis=1) - values[0, 0]


def _compute_variances(chains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the within-chain variance and the pooled estimate of the target's variance."""
    return chains.var(0, ddof=1).mean(0), chains.var(0).mean(0) + chains.mean(0).var(0, ddof=1)


@np.errstate(divide="ignore", invalid="ignore")
def r_hat(draws: ArrayLike) -> np.ndarray:
    """Compute split R̂ (Gelman et al. 2013), which tends to 1 as the chains converge.

    Args:
        draws: The trace, of shape `(steps, chains, ...)`.

    Returns:
        An array of shape `(...)`. It is NaN for a constant quantity.

    Examples:
        >>> draws = np.random.default_rng(0).normal(size=(1000, 2))
        >>> print(ebm.mixing.r_hat(draws) < 1.01, ebm.mixing.r_hat(draws + [0, 5]) < 1.01)
        True False
    """
    within, total = _compute_variances(_split_chains(draws))
    return np.sqrt(total / within)


@np.errstate(divide="ignore", invalid="ignore")
def autocorrelation(draws: ArrayLike) -> np.ndarray:
    """Compute the autocorrelation function ρ(t), pooled over chains.

    Args:
        draws: The trace, of shape `(steps, chains, ...)`.

    Returns:
        An array of shape `(steps // 2, ...)` that starts at lag 0.
    """
    chains = _split_chains(draws)
    within, total = _compute_variances(chains)
    length = len(chains)
    centered = chains - chains.mean(0)
    covariances = signal.fftconvolve(centered, centered[::-1], axes=0)[length - 1 :] / (length - 1)
    return 1 - (within - covariances.mean(1)) / total


def autocorrelation_time(draws: ArrayLike) -> np.ndarray:
    """Compute τ = 1 + 2 Σ ρ(t), truncated by Geyer's (1992) initial monotone sequence.

    Args:
        draws: The trace, of shape `(steps, chains, ...)`.

    Returns:
        The steps per independent draw, of shape `(...)`. It is NaN for a constant quantity.
    """
    correlations = autocorrelation(draws)
    pair_sums = correlations[:-1:2] + correlations[1::2]
    time = 2 * np.minimum.accumulate(np.maximum(pair_sums, 0)).sum(0) - 1
    # The floor keeps τ positive for antithetic chains.
    return np.maximum(time, 1 / np.log10(10 + 2 * len(correlations) * np.shape(draws)[1]))


def effective_sample_size(draws: ArrayLike) -> np.ndarray:
    """Compute the number of independent draws that would estimate the mean equally precisely.

    Args:
        draws: The trace, of shape `(steps, chains, ...)`.

    Returns:
        steps · chains / τ, of shape `(...)`.
    """
    return np.prod(np.shape(draws)[:2]) / autocorrelation_time(draws)
