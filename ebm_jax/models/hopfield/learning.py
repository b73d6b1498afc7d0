"""Pattern storage: by one-shot rules, computed on the host in float64, or by gradient descent."""

import warnings
from collections.abc import Hashable
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.linalg
from jax import Array

from ebm_jax.errors import (
    InputError,
    require_choice,
    require_count,
    require_fraction,
    require_positive,
)
from ebm_jax.models.hopfield import coding, dynamics, measures
from ebm_jax.models.hopfield.memories import DenseMemory, HopfieldNet, Memory, ModernMemory
from ebm_jax.network import Network
from ebm_jax.network.couplings import Lateral
from ebm_jax.sampling import gibbs
from ebm_jax.training import phases
from ebm_jax.training.batch import Batch
from ebm_jax.training.gradient import likelihood_gradient
from ebm_jax.training.optimizers import default_optimizer
from ebm_jax.training.state import Trainer
from ebm_jax.training.trainer import make_trainer
from ebm_jax.trees import Frozen
from ebm_jax.units import Spin

Rule = Literal["pseudo-inverse", "hebbian", "storkey", "dense", "modern"]

MAX_UNITS = 2**15
_UNLEARNING_RATE = 0.1
_ZERO_TOLERANCE = 1e-6


def find_storage_problem(model: Memory) -> str | None:
    return model.find_storage_problem()


def _compute_projector(patterns: np.ndarray) -> np.ndarray:
    basis = scipy.linalg.orth(patterns.T)
    return basis @ basis.T


def _apply_rule(rule: str, weights: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Return N · W after adding the patterns `new` to `weights`, which store `old`."""
    size = len(weights)
    if rule == "hebbian":
        return weights + new.T @ new
    if rule == "pseudo-inverse":
        change = _compute_projector(np.concatenate([old, new])) - _compute_projector(old)
        weights = weights + size * change
        return np.where(np.abs(weights) > _ZERO_TOLERANCE * size, weights, 0)  # preserves ties
    for pattern in new:  # Storkey (1997)
        # Excluding units i and j from each other's local field gives the factor 1 + 2 / N.
        half_update = np.outer(pattern, pattern / 2 - weights @ pattern / size)
        weights = (1 + 2 / size) * weights + half_update + half_update.T
        np.fill_diagonal(weights, 0)
    return weights


def _build_network(rule: str, model: Any, old: np.ndarray, new: np.ndarray) -> Network:
    if (size := new.shape[1]) > MAX_UNITS:
        raise InputError(f"a Hopfield network is limited to {MAX_UNITS} units, got {size}")
    weights = np.zeros((size, size)) if model is None else model.couplings[0].compute_matrix()
    upper = np.triu(_apply_rule(rule, np.asarray(weights, np.float64), old, new), 1)
    units = Spin.create(size) if model is None else model.network.visible
    return Network((units,), (Lateral(jnp.asarray(upper, float), (0, 0)).scaled(1 / size),))


def _is_same_setting(stored: Any, value: Any) -> bool:
    return np.float32(stored) == np.float32(value) if isinstance(stored, float) else stored == value


def store(
    patterns: Any,
    rule: Rule | None = None,
    *,
    model: Memory | None = None,
    degree: int | None = None,
    beta: float | None = None,
) -> Any:
    """Store patterns in an associative memory. A warning lists any that are not fixed points.

    Args:
        patterns: `(num_patterns, N)` or `(N,)` values, all ±1 or all 0/1.
        rule: "pseudo-inverse", the default, stores fewer than N patterns, however correlated.
            "hebbian" stores about 0.138 N random patterns, and "storkey" more. "dense" and "modern"
            keep the patterns themselves and store far more than N; "modern" accepts real values.
        model: An existing memory to extend, by the rule that made it.
        degree: The exponent in a dense memory's energy; by default 3. Correlated patterns need a
            higher one.
        beta: The inverse temperature of a modern memory; by default 1.

    Returns:
        A `DenseMemory` or a `ModernMemory` for those rules, and otherwise a `HopfieldNet`.

    Examples:
        >>> ebm.hopfield.store([1, -1], "hebbian").weights.tolist()
        [[0.0, -0.5], [-0.5, 0.0]]
    """
    settings = {}
    if model is not None:
        dynamics.require_memory(model)
        settings = model.get_settings()
    for name, value in {"rule": rule, "degree": degree, "beta": beta}.items():
        if value is not None and not _is_same_setting(settings.setdefault(name, value), value):
            raise InputError(f"the memory's {name} is {settings[name]}, got {name}={value}")
    rule_name: str = settings.pop("rule", "pseudo-inverse")
    require_choice("rule", rule_name, get_args(Rule))
    if unexpected := settings.keys() - {{"dense": "degree", "modern": "beta"}.get(rule_name)}:
        raise InputError(f"the {rule_name} rule takes no {unexpected.pop()}")

    rows = coding.as_patterns(patterns)
    old = rows[:0] if model is None else np.asarray(model.spins.value, np.float64)
    if rows.shape[1] != old.shape[1]:
        raise InputError(f"the memory has {old.shape[1]} units, but patterns have {rows.shape[1]}")
    is_zero_one = None if model is None else model.is_zero_one
    if rule_name != "modern":
        is_zero_one = coding.validate_coding("patterns", rows, is_zero_one)
    elif is_zero_one is None:
        is_zero_one = coding.is_two_valued(rows, True) and not rows.all()
    new = 2 * rows - 1 if is_zero_one else rows
    spins = Frozen(jnp.asarray(np.concatenate([old, new]), float))

    if rule_name == "dense":
        require_count("degree", settings.setdefault("degree", 3), minimum=2)
        model = DenseMemory(spins, is_zero_one, int(settings["degree"]))
    elif rule_name == "modern":
        require_positive("beta", settings.setdefault("beta", 1.0))
        model = ModernMemory(spins, is_zero_one, Frozen(jnp.asarray(settings["beta"], float)))
    else:
        network = _build_network(rule_name, model, old, new)
        model = HopfieldNet(spins, is_zero_one, network, rule_name)
    if problem := model.find_storage_problem():
        warnings.warn(problem, stacklevel=2)
    return model


def unlearning(
    optimizer: optax.GradientTransformation | None = None,
    *,
    noise: float = 0.2,
    num_sweeps: phases.NumSweeps = 3,
    axis_name: Hashable = None,
) -> Trainer:
    """Return a trainer that lowers the energy of the patterns and raises that of recalled states.

    It trains a `HopfieldNet`. Its info holds the mean `overlap` of recalled states with patterns.

    Args:
        optimizer: Any optax optimizer; by default `default_optimizer(0.1, 0)`.
        noise: The fraction of each pattern that is flipped before recall. At 0.5, recall starts
            from a random state, as in Hopfield, Feinstein and Palmer (1983).
        num_sweeps: The recall sweeps per update, or a schedule of them.
        axis_name: As in `make_trainer`.
    """
    require_fraction("noise", noise, allow_one=True)
    phases.check_num_sweeps(num_sweeps)

    def check_model(key: Array, model: HopfieldNet, batch: Batch) -> None:
        if not isinstance(model, HopfieldNet):
            raise InputError(f"unlearning requires a HopfieldNet, got {type(model).__name__}")

    def estimate(key: Array, model: HopfieldNet, batch: Batch, _: None) -> tuple[Any, None, Any]:
        noise_key, key = jax.random.split(key)
        spins = model.encode(batch.values)
        cues = measures.flip_values(noise_key, spins, noise)
        count = phases.get_num_sweeps(num_sweeps, batch, model.network)
        recalled = jnp.asarray(gibbs.run(key, model.network, (cues,), count, rule="mode")[0])
        positive, negative = (batch.replace(values=x) for x in (spins, recalled))
        grads = likelihood_gradient(model.network, positive, negative)
        grads = grads.replace(layers=optax.tree.zeros_like(grads.layers))  # the biases stay fixed
        overlap = batch.average((spins * recalled).mean(-1))
        return model.replace(network=grads), None, {"overlap": overlap}

    optimizer = optimizer or default_optimizer(_UNLEARNING_RATE, 0)
    return make_trainer(estimate, optimizer, init_estimator=check_model, axis_name=axis_name)
