"""Single-site Gibbs sampling of any energy function over discrete states."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ebm_jax.base import EnergyModel, KernelInfo, KernelState, State
from ebm_jax.errors import InputError
from ebm_jax.network import Network
from ebm_jax.sampling import chains, gibbs
from ebm_jax.units import Bernoulli, Categorical, Spin

_BINARY_VALUES = {Bernoulli: (0, 1), Spin: (-1, 1)}


def single_site(
    energy: Callable[[Any, Array], Array],
    values: Sequence[float] = (-1, 1),
    *,
    temperature: ArrayLike = 1.0,
    clamp: ArrayLike | None = None,
    synchronous: bool = False,
) -> chains.Transition:
    """Build a Gibbs sweep for p ∝ exp(−energy / T).

    A sweep draws every site from its conditional, in random order, at the cost of one energy
    evaluation per site and value. An energy of +∞ forbids a state.

    Args:
        energy: A function `(parameters, state) -> scalar` of one state of shape `(sites,)`.
        values: The values that a site can take.
        temperature: T. At 0 each site takes the lowest energy, keeping its value in a tie.
        clamp: A mask `(..., sites)`, true where a site is fixed.
        synchronous: Update every site from the old state. This is not Gibbs sampling.

    Returns:
        A function `(key, parameters, states) -> (states, info)`. States are `(..., sites)` and keep
        their dtype. `info["energy"]` is the new energy, or NaN if the chain met an energy of NaN or
        −∞; the affected site then keeps its value.
    """
    gibbs.check_temperature(temperature)
    if np.ndim(values) != 1 or len(set(np.asarray(values).tolist())) != max(len(values), 2):
        raise InputError(f"values must list at least two distinct numbers, got {values!r}")
    site = Categorical.create(1, len(values))
    draw = gibbs.make_update("sample", temperature)

    def sweep(key: Array, parameters: Any, states: ArrayLike) -> tuple[Array, dict[str, Array]]:
        states = jnp.asarray(states)
        choices = _cast_values(values, states.dtype)
        start = states.reshape(-1, states.shape[-1])
        is_clamped = jnp.broadcast_to(False if clamp is None else clamp, states.shape)
        is_clamped = is_clamped.reshape(start.shape)
        compute_energies = jax.vmap(lambda state: jnp.asarray(energy(parameters, state), float))
        if jax.eval_shape(compute_energies, start).shape != start.shape[:1]:
            raise InputError("energy must return one number for one state")

        def update_site(x: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
            key, index = inputs
            column = (start if synchronous else x).at[:, index]
            energies = jax.vmap(lambda value: compute_energies(column.set(value)), 0, 1)(choices)
            current = x[:, index]
            drawn = site.to_indices(draw(site, key, -energies, current[:, None] == choices))[:, 0]
            is_undefined = ~(energies > -jnp.inf).all(1) & ~is_clamped[:, index]
            is_fixed = is_clamped[:, index] | jnp.isposinf(energies).all(1) | is_undefined
            return x.at[:, index].set(jnp.where(is_fixed, current, choices[drawn])), is_undefined

        order_key, key = jax.random.split(key)
        order = jax.random.permutation(order_key, start.shape[1])
        keys = jax.random.split(key, len(order))
        end, is_undefined = jax.lax.scan(update_site, start, (keys, order))
        end_energy = jnp.where(is_undefined.any(0), jnp.nan, compute_energies(end))
        return end.reshape(states.shape), {"energy": end_energy.reshape(states.shape[:-1])}

    return sweep


def _cast_values(values: Sequence[float], dtype: np.dtype) -> Array:
    cast = np.asarray(values).astype(dtype)
    if not jnp.issubdtype(dtype, jnp.floating) and (cast != np.asarray(values)).any():
        raise InputError(f"states of dtype {dtype} cannot hold values={values!r}")
    return jnp.asarray(cast)


class SingleSiteGibbs:
    """A `Kernel` for any `EnergyModel` over Bernoulli units or spins.

    One step is one `single_site` sweep under the free energy. In an RBM that is collapsed Gibbs
    sampling, with the hidden units marginalized.
    """

    def init(self, key: Array, model: EnergyModel, position: State) -> KernelState:
        layers = model.layers if isinstance(model, Network) else (model.visible,)
        unit_types = {type(x) for x, y in zip(layers, position, strict=True) if y is not None}
        if len(unit_types) > 1 or type(model.visible) not in _BINARY_VALUES:
            names = sorted(unit_type.__name__ for unit_type in unit_types)
            raise InputError(f"SingleSiteGibbs requires all Bernoulli or all Spin, got {names}")
        return KernelState(position)

    def step(
        self, key: Array, model: EnergyModel, state: KernelState, num_steps: int | Array
    ) -> tuple[KernelState, KernelInfo]:
        layers, structure = jax.tree.flatten(state.position)
        boundaries = np.cumsum([x.shape[-1] for x in layers])[:-1]

        def split_layers(x: Array) -> State:
            return jax.tree.unflatten(structure, jnp.split(x, boundaries, -1))

        sweep = single_site(
            lambda model, x: model.compute_free_energy(split_layers(x)),
            _BINARY_VALUES[type(model.visible)],  # type: ignore[index]
        )
        end = chains.advance(key, sweep, model, jnp.concatenate(layers, -1), num_steps)
        return KernelState(split_layers(end)), KernelInfo()
