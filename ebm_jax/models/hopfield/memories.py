"""The associative memory models. They compute on spins, whatever the coding of their patterns."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from ebm_jax import network
from ebm_jax.data.validation import as_finite_array
from ebm_jax.errors import check_shape
from ebm_jax.models.hopfield.coding import as_patterns, validate_coding
from ebm_jax.network import Network
from ebm_jax.network.couplings import Coupling
from ebm_jax.network.products import matmul_float32
from ebm_jax.sampling import gibbs
from ebm_jax.sampling.single_site import single_site
from ebm_jax.trees import Frozen, TypedNode
from ebm_jax.units import Bernoulli, Gaussian, Spin, Units

type Mask = Array | None

_RELATIVE_TOLERANCE = 1e-5  # small enough that two-valued states must match exactly
_MAX_LISTED = 10


def is_close(first: Array, second: Array) -> Array:
    """Return whether two `(..., num_units)` states are equal up to rounding, of shape `(...)`."""
    return jnp.abs(first - second).max(-1) <= _RELATIVE_TOLERANCE * jnp.abs(first).max(-1)


class Memory(TypedNode):
    """The base class of the memories that `store` returns.

    Attributes:
        spins: The stored patterns, `(num_patterns, num_units)`, with 0/1 recoded as ±1.
        is_zero_one: Whether the patterns, and so cues and results, are coded as 0/1.
    """

    spins: Frozen
    is_zero_one: bool = struct.field(pytree_node=False)

    has_temperature = True

    @property
    def patterns(self) -> Array:
        """The stored patterns in their original coding, `(num_patterns, num_units)`."""
        return self.decode(self.spins.value)

    @property
    def visible(self) -> Units:
        return (Bernoulli if self.is_zero_one else Spin).create(self.spins.value.shape[1])

    def encode(self, x: ArrayLike) -> Array:
        """Convert `(..., num_units)` states from the patterns' coding to spins."""
        x = jnp.asarray(x, float)
        check_shape("states", x, (..., self.spins.value.shape[1]))
        return 2 * x - 1 if self.is_zero_one else x

    def decode(self, spins: Array) -> Array:
        """Invert `encode`."""
        return (spins + 1) / 2 if self.is_zero_one else spins

    def _get_repr_fields(self) -> dict[str, Any]:
        fields = super()._get_repr_fields().items()
        settings = {name: x for name, x in fields if name in ("rule", "degree", "beta")}
        return {"patterns": self.spins, **settings}

    def get_settings(self) -> dict[str, Any]:
        """Return the keyword arguments of `store` that made this memory."""
        raise NotImplementedError

    def check_cues(self, cues: ArrayLike) -> None:
        """Raise `InputError` unless the concrete array `cues` holds valid values."""
        validate_coding("cues", cues, self.is_zero_one)

    def is_stable(self, x: ArrayLike) -> np.ndarray:
        """Return whether each row of `x` is a fixed point of recall at temperature 0."""
        states = as_patterns(x)
        self.check_cues(states)
        return np.asarray(_is_fixed_point(self, states))

    def find_storage_problem(self) -> str | None:
        """Return a message about the stored patterns that cannot be recalled, or None."""
        is_stable = self.is_stable(self.patterns)
        if not len(indices := np.flatnonzero(~is_stable)):
            return None
        suffix = " … (hopfield.is_stable lists all)" * (len(indices) > _MAX_LISTED)
        listed = ", ".join(map(str, indices[:_MAX_LISTED])) + suffix
        return f"{len(indices)} of {len(is_stable)} patterns are not stable: {listed}"

    def drop_unused_patterns(self) -> Self:
        """Return a memory with the same dynamics, without `spins` if those do not use them."""
        return self

    def energy(self, x: ArrayLike) -> Array:
        """Return the energy, of shape `(...)`, of `(..., num_units)` states coded like patterns."""
        return self.spin_energy(self.encode(x))

    def spin_energy(self, spins: Array) -> Array:
        raise NotImplementedError

    def sweep(
        self, key: Array, spins: Array, temperature: ArrayLike, clamp: Mask, synchronous: bool
    ) -> Array:
        """Update each unit of `spins`, `(..., num_units)`, once. Other arguments: see `recall`."""
        raise NotImplementedError


@jax.jit
def _is_fixed_point(model: Memory, states: Array) -> Array:
    spins = model.encode(states)
    return is_close(model.sweep(jax.random.key(0), spins, 0.0, None, True), spins)


class HopfieldNet(Memory):
    """The Hopfield network, with E = −Σ_{i<j} s_i W_ij s_j over N spins.

    Attributes:
        network: The spin model. It stores N · W, so that Hebbian sums and their ties are exact.
        rule: The learning rule that `store` used.
    """

    network: Network
    rule: str = struct.field(pytree_node=False)

    @property
    def weights(self) -> Array:
        """The symmetric matrix W, `(num_units, num_units)`, which multiplies spins."""
        return self.network.couplings[0].matrix

    @property
    def couplings(self) -> tuple[Coupling, ...]:
        return self.network.couplings

    def get_generative_model(self) -> Network:
        return self.machine()

    def machine(self) -> Network:
        """Return the equivalent Boltzmann machine, over units in the patterns' coding."""
        if not self.is_zero_one:
            return self.network
        bias = 2 * (self.network.visible.bias - self.weights.sum(1))  # type: ignore[attr-defined]
        return Network((Bernoulli(bias),), (self.couplings[0].scaled(4.0),))

    def get_settings(self) -> dict[str, Any]:
        return {"rule": self.rule}

    def find_storage_problem(self) -> str | None:
        problem = super().find_storage_problem()
        if problem is None and (count := int((~self.weights.any(1)).sum())):
            return f"{count} units have zero weights and cannot be corrected: too many patterns"
        return problem

    def drop_unused_patterns(self) -> Self:
        spins = self.spins.value
        return self.replace(spins=Frozen(np.zeros((0, spins.shape[1]), spins.dtype)))

    def spin_energy(self, spins: Array) -> Array:
        return network.free_energy(self.network, (spins,))

    def sweep(
        self, key: Array, spins: Array, temperature: ArrayLike, clamp: Mask, synchronous: bool
    ) -> Array:
        # A synchronous update is that of uncoupled units in the fixed field of the old state.
        model = self.network.replace(couplings=()) if synchronous else self.network
        field = network.field(self.network, (spins,), 0) if synchronous else None
        return gibbs.update_layer(
            key, model, (spins,), 0, temperature=temperature, clamp=clamp, field=field
        )


class DenseMemory(Memory):
    """The dense memory, with E = −(N / n) Σ_μ (ξ_μ · s / N)ⁿ (Krotov and Hopfield 2016).

    Attributes:
        degree: The exponent n. With n = 2, it is equivalent to a Hebbian network.
    """

    degree: int = struct.field(pytree_node=False)

    def get_settings(self) -> dict[str, Any]:
        return {"rule": "dense", "degree": self.degree}

    def spin_energy(self, spins: Array) -> Array:
        size = spins.shape[-1]
        scale = 1 << (size - 1).bit_length()  # division by a power of 2 is exact and preserves ties
        powers = (matmul_float32(spins, self.spins.value.T) / scale) ** self.degree
        return -powers.sum(-1) * (size * (scale / size) ** self.degree / self.degree)

    def sweep(
        self, key: Array, spins: Array, temperature: ArrayLike, clamp: Mask, synchronous: bool
    ) -> Array:
        kernel = single_site(
            DenseMemory.spin_energy, temperature=temperature, clamp=clamp, synchronous=synchronous
        )
        return kernel(key, self, spins)[0]


class ModernMemory(Memory):
    """The continuous memory, with E = |q|² / 2 − logsumexp(β X q) / β (Ramsauer et al. 2021).

    Attributes:
        beta: The inverse temperature β of the softmax over the stored patterns X.
    """

    beta: Frozen

    has_temperature = False

    @property
    def visible(self) -> Units:
        return Gaussian.create(self.spins.value.shape[1])

    def get_settings(self) -> dict[str, Any]:
        return {"rule": "modern", "beta": float(self.beta.value)}

    def check_cues(self, cues: ArrayLike) -> None:
        as_finite_array("cues", cues)

    def _compute_logits(self, spins: Array) -> Array:
        return self.beta.value * matmul_float32(spins, self.spins.value.T)

    def spin_energy(self, spins: Array) -> Array:
        soft_maximum = jax.nn.logsumexp(self._compute_logits(spins), axis=-1) / self.beta.value
        return jnp.square(spins).sum(-1) / 2 - soft_maximum

    def sweep(
        self, key: Array, spins: Array, temperature: ArrayLike, clamp: Mask, synchronous: bool
    ) -> Array:
        updated = matmul_float32(jax.nn.softmax(self._compute_logits(spins)), self.spins.value)
        return updated if clamp is None else jnp.where(clamp, spins, updated)
