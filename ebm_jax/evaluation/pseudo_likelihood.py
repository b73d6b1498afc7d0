"""The exact pseudo-likelihood."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ebm_jax import network
from ebm_jax.errors import InputError
from ebm_jax.network import Network
from ebm_jax.network.couplings import Dense
from ebm_jax.units import Bernoulli


def has_pseudo_likelihood(model: Network) -> bool:
    """Return whether it is tractable: any hidden units must marginalize, as an RBM's do."""
    external = [x for x in model.couplings if x.ends != (0, 0)]
    are_dense = all(isinstance(x, Dense) and 0 in x.ends for x in external)
    return not external or (are_dense and bool(model.visible.site_sizes.all()))


def pseudo_likelihood(model: Network, visible: ArrayLike) -> Array:
    """Compute Σᵢ log p(vᵢ | all other visible sites) exactly.

    Args:
        model: A fully visible network, or an RBM with discrete visible units.
        visible: The visible values, `(..., width)`.

    Returns:
        The pseudo-log-likelihood in nats, of shape `(...)`.
    """
    network.require_network("pseudo_likelihood", model)
    if not has_pseudo_likelihood(model):
        raise InputError(
            "the pseudo-likelihood is exact only for a fully visible machine, or for an RBM whose "
            "visible units have finitely many values"
        )
    units = model.visible
    x = jnp.asarray(visible, float)
    lateral = tuple(coupling for coupling in model.couplings if coupling.ends == (0, 0))
    lateral_field = network.field(model.replace(couplings=lateral), model.state(x), 0)
    if len(lateral) == len(model.couplings):
        return units.log_probability(lateral_field, x)

    # The column indices of each site, padded to the widest site with a column of zeros.
    widths = units.site_widths
    offsets = np.arange(widths.max())
    starts = np.cumsum(widths) - widths
    columns = np.where(offsets < widths[:, None], starts[:, None] + offsets, units.width)

    def split_sites(array: Array) -> Array:
        """Reshape `(..., width)` to `(num_sites, ..., widest site)`."""
        padded = jnp.concatenate([array, jnp.zeros_like(array[..., :1])], axis=-1)
        return jnp.moveaxis(padded[..., columns], -2, 0)

    _, all_fields = network.free_energy_and_fields(model, model.state(x))
    fields = {i: field for i, field in enumerate(all_fields) if field is not None}
    log_normalizers = {i: model.layers[i].log_partition(field) for i, field in fields.items()}

    def compute_site_fields(site_columns: Array, z: Array) -> dict[int, Array]:
        """Return the field on each hidden layer from one site with the values `z`."""
        site_fields = dict.fromkeys(fields, jnp.zeros(()))
        for coupling in (x for x in model.couplings if x.ends != (0, 0)):
            target = coupling.source(0)
            weights = coupling.weights.take(site_columns, coupling.ends.index(0), mode="clip")
            site_fields[target] += coupling.replace(weights=weights).compute_scaled_field(z, target)
        return site_fields

    def score_site(site: tuple[Array, ...]) -> Array:
        site_columns, size, values, energies, observed, observed_energy, site_field = site
        index = (observed[..., None, :] == values).all(-1).argmax(-1)
        value_fields = compute_site_fields(site_columns, values)

        def add_alternative(shift: Array, log_total: Array) -> Array:
            if type(units) is Bernoulli:  # this form also accepts values in (0, 1)
                change = 1 - 2 * observed
                energy_change = energies[1] - 2 * observed_energy
                field_changes = compute_site_fields(site_columns, change)
            else:
                other = (index + shift) % size
                change = values[other] - observed
                energy_change = energies[other] - observed_energy
                field_changes = {i: x[other] - x[index] for i, x in value_fields.items()}
            log_ratio = (change * site_field).sum(-1) - energy_change
            for i, field in fields.items():
                log_normalizer = model.layers[i].log_partition(field + field_changes[i])
                log_ratio += (log_normalizer - log_normalizers[i]).sum(-1)
            return jnp.logaddexp(log_total, jnp.where(shift < size, log_ratio, -jnp.inf))

        return -jax.lax.fori_loop(1, sizes.max(), add_alternative, jnp.zeros_like(observed_energy))

    sizes = units.site_sizes
    all_values = units.from_indices(np.arange(sizes.max())[:, None] % sizes)
    sites = (
        columns,
        sizes,
        split_sites(units.standardize(all_values)),
        units.energy(all_values).T,
        split_sites(units.standardize(x)),
        jnp.moveaxis(units.energy(x), -1, 0),
        split_sites(lateral_field),
    )
    return jax.lax.map(score_site, sites).sum(0)
