"""Block Gibbs sampling. With other update rules, the same sweep is mean field or descent."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ebm_jax import network, sharding
from ebm_jax.base import KernelInfo, KernelState, State
from ebm_jax.errors import InputError, is_traced, require_choice, require_count, require_positive
from ebm_jax.network import Network
from ebm_jax.sampling import chains, lateral
from ebm_jax.sampling.lateral import Update
from ebm_jax.units import Units

__all__ = ["check_temperature", "run", "sweep", "update_layer"]

Rule = Literal["sample", "mean", "mode", "reconstruct"] | Update

RULES: dict[Rule, Update] = {
    "sample": lambda units, key, field, x: units.sample(key, field, x),
    "mean": lambda units, key, field, x: units.mean(field, x),
    "mode": lambda units, key, field, x: units.mode(field, x),
    "reconstruct": lambda units, key, field, x: units.reconstruct(key, field, x),
}


def make_update(rule: Rule, temperature: ArrayLike | None) -> Update:
    if not callable(rule):
        require_choice("rule", rule, RULES)
    update = rule if callable(rule) else RULES[rule]
    if temperature is None:
        return update
    check_temperature(temperature)
    is_zero = jnp.equal(temperature, 0)
    beta = 1 / jnp.where(is_zero, 1, temperature)

    def update_tempered(units: Units, key: Array, field: Array, current: Array | None) -> Array:
        value = update(units.tempered(beta), key, beta * field, current)
        return jnp.where(is_zero, units.mode(field, current), value)

    return update_tempered


def check_temperature(temperature: ArrayLike) -> None:
    """Raise `InputError` if a concrete `temperature`, of any shape, is negative or not finite."""
    if not is_traced(temperature):
        for extreme in (np.min(temperature), np.max(temperature)):
            require_positive("temperature", float(extreme), allow_zero=True)


def update_layer(
    key: Array,
    model: Network,
    state: State,
    layer: int,
    *,
    rule: Rule = "sample",
    temperature: ArrayLike | None = None,
    clamp: ArrayLike | None = None,
    field: Array | None = None,
    num_sweeps: int | Array = 1,
) -> Array:
    """Update one layer given the others.

    Args:
        key: PRNG key.
        model: The network.
        state: One `(..., width)` array or None per layer.
        layer: The index of the layer to update.
        rule: As in `sweep`.
        temperature: As in `sweep`.
        clamp: A mask `(..., num_sites)`, true where a site keeps its value.
        field: The input from the other layers, `(..., width)`, if it is already known.
        num_sweeps: The number of sequential updates of each site, if the layer has a lateral
            coupling.

    Returns:
        The layer's new values, `(..., width)`.
    """
    update = make_update(rule, temperature)
    coupling = model.lateral(layer)
    units = model.layers[layer]
    current = state[layer]
    if current is None and (clamp is not None or coupling is not None):
        raise InputError(f"layer {layer} is clamped or laterally coupled, so it needs a value")
    is_clamped = None if clamp is None else units.per_column(clamp)
    external = tuple(x for x in model.couplings if layer in x.ends and not x.is_lateral)
    if field is None:
        field = network.field(model.replace(couplings=external), state, layer)
    field, current = sharding.split_rows((field, current))
    if coupling is None or current is None:
        new = update(units, key, field, current)
    else:

        def move_chains_last(x: Array) -> Array:
            return jnp.broadcast_to(x, field.shape).reshape(-1, units.width).T

        external_field = move_chains_last(field) if external else None
        mask = None if is_clamped is None else move_chains_last(is_clamped)
        plan = lateral.SweepPlan(units, coupling, update, external_field, mask)
        start = move_chains_last(units.standardize(current).astype(field.dtype))
        new = lateral.run_sweeps(key, plan, start, num_sweeps).T.reshape(field.shape)
        new = units.unstandardize(new)
    return new if is_clamped is None or current is None else jnp.where(is_clamped, current, new)


def sweep(
    key: Array,
    model: Network,
    state: State,
    *,
    rule: Rule | Sequence[Rule] = "sample",
    temperature: ArrayLike | None = None,
    clamp: Sequence[ArrayLike | None] | None = None,
    layers: Sequence[int] | None = None,
) -> tuple[State, dict[str, Any]]:
    """Update every layer once: marginalized layers first, then odd layers, then even layers.

    A marginalized layer is sampled and then discarded, so the chain targets the marginal of the
    others. Laterally coupled sites update sequentially: in random order if the coupling is dense,
    and color by color if it is sparse.

    Args:
        key: PRNG key.
        model: The network.
        state: One `(..., width)` array or None per layer.
        rule: "sample", "mean" (mean field), "mode", "reconstruct", or a function
            `(units, key, field, current) -> new`; or a sequence with one of them per layer.
        temperature: T in p ∝ exp(−E / T). The default is 1, and 0 selects the mode.
        clamp: Per layer, None or a mask `(..., num_sites)` that is true where a site is fixed.
        layers: The indices of the layers to update. The default is all.

    Returns:
        The new state, with the structure of `state`, and an empty info dict.
    """
    rules = [rule] * len(state) if isinstance(rule, str) or callable(rule) else rule
    keys = jax.random.split(key, len(state))
    layers = range(len(state)) if layers is None else layers
    new = list(state)
    for i in sorted(layers, key=lambda i: (state[i] is not None, i % 2 == 0)):
        mask = None if clamp is None else clamp[i]
        new[i] = update_layer(
            keys[i], model, tuple(new), i, rule=rules[i], temperature=temperature, clamp=mask
        )
    return tuple(None if old is None else x for old, x in zip(state, new, strict=True)), {}


def run(key: Array, model: Network, state: State, num_sweeps: int | Array, **options: Any) -> State:
    """Apply `sweep` repeatedly. For a fully visible model it is several times faster than a loop.

    Args:
        key: PRNG key.
        model: The network.
        state: One `(..., width)` array or None per layer.
        num_sweeps: The number of sweeps. It may be traced.
        **options: The keyword arguments of `sweep`.

    Returns:
        The final state.
    """
    if len(model.layers) > 1 or model.lateral(0) is None or "layers" in options:
        return chains.advance(key, partial(sweep, **options), model, state, num_sweeps)
    if isinstance(num_sweeps, int):
        require_count("num_sweeps", num_sweeps, minimum=0)
    options = {name: x[0] if isinstance(x, tuple | list) else x for name, x in options.items()}
    return (update_layer(key, model, state, 0, num_sweeps=num_sweeps, **options),)


@dataclass(frozen=True, eq=False)
class BlockGibbs:
    """The default `Kernel` of a `Network`. One step is one `gibbs.sweep`.

    Attributes:
        clamp: As in `gibbs.sweep`.
    """

    clamp: Sequence[ArrayLike | None] | None = None

    def init(self, key: Array, model: Network, position: State) -> KernelState:
        if not isinstance(model, Network):
            raise InputError(
                "block Gibbs sampling requires a Network; for another energy model pass kernel=, "
                "such as ebm.SingleSiteGibbs()"
            )
        return KernelState(position)

    def step(
        self, key: Array, model: Network, state: KernelState, num_steps: int | Array
    ) -> tuple[KernelState, KernelInfo]:
        if isinstance(num_steps, int) and num_steps == 1:  # the caller's loop needs no inner one
            return KernelState(sweep(key, model, state.position, clamp=self.clamp)[0]), KernelInfo()
        position = run(key, model, state.position, num_steps, clamp=self.clamp)
        return KernelState(position), KernelInfo()


BLOCK_GIBBS = BlockGibbs()


def sample_marginalized_layers(
    key: Array, model: Network, state: State, fields: State = (), rule: Rule = "sample"
) -> State:
    """Half a bipartite sweep: sample the None layers, from `fields` if given, and drop the rest."""
    keys = jax.random.split(key, len(state))
    return tuple(
        update_layer(keys[i], model, state, i, rule=rule, field=fields[i] if fields else None)
        if x is None
        else None
        for i, x in enumerate(state)
    )


def run_from_odd_layers(
    key: Array, model: Network, odd_layers: State, num_sweeps: int | Array, rule: Rule = "sample"
) -> State:
    """Run `num_sweeps` − ½ bipartite sweeps, ending in the even layers.

    The free energy of the result computes the fields that the last half sweep needs, so a trainer
    that passes them to `sample_marginalized_layers` saves one matrix product per update.
    """
    chain_key, last_key = jax.random.split(key)
    rules: list[Any] = [rule, *["sample"] * (len(odd_layers) - 1)]
    transition = partial(sweep, rule=rules)
    odd_layers = chains.advance(chain_key, transition, model, odd_layers, num_sweeps - 1)
    return sample_marginalized_layers(last_key, model, odd_layers, rule=rule)
