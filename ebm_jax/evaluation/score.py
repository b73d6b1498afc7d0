"""log p(v) + log Z for any network: exact if the hidden units allow it, and otherwise a bound."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ebm_jax import network
from ebm_jax.evaluation import exact
from ebm_jax.network import Network
from ebm_jax.sampling import mean_field

MEAN_FIELD_SWEEPS = 50
_MAX_HIDDEN_STATES = 2**12
_CHUNK_STATES = 64


def _enumerates_hidden(model: Network) -> bool:
    is_small = len(model.layers) == 2 and model.layers[1].num_states <= _MAX_HIDDEN_STATES
    return is_small and not mean_field.is_exact(model)


def is_exact(model: Network) -> bool:
    return mean_field.is_exact(model) or _enumerates_hidden(model)


def compute_log_score(model: Network, visible: ArrayLike) -> Array:
    if not _enumerates_hidden(model):
        return mean_field.log_score(model, visible, MEAN_FIELD_SWEEPS)

    def select_couplings(*ends: tuple[int, int]) -> tuple:
        return tuple(x for x in model.couplings if x.ends in ends)

    state = model.state(visible)
    hidden = model.layers[1]
    field = network.field(model.replace(couplings=select_couplings((0, 1), (1, 0))), state, 1)
    visible_model = Network(model.layers[:1], select_couplings((0, 0)))

    def compute_log_term(index: Array) -> Array:
        h = exact.decode_state(hidden, index)
        lateral_energy = sum(x.compute_scaled_energy(h, h) for x in select_couplings((1, 1)))
        return (field * h).sum(-1) - hidden.energy(h).sum() - lateral_energy

    count = int(hidden.num_states)

    @jax.checkpoint
    def add_chunk(total: Array, indices: Array) -> tuple[Array, None]:
        terms = jax.vmap(compute_log_term, out_axes=-1)(indices)
        terms = jnp.where(indices < count, terms, -jnp.inf)
        return jnp.logaddexp(total, jax.nn.logsumexp(terms, axis=-1)), None

    chunk_size = min(count, _CHUNK_STATES)
    chunks = jnp.arange(-(-count // chunk_size) * chunk_size).reshape(-1, chunk_size)
    log_sum, _ = jax.lax.scan(add_chunk, jnp.full_like(field[..., 0], -jnp.inf), chunks)
    return log_sum - network.free_energy(visible_model, state[:1])
