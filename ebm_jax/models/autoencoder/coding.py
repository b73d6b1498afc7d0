"""The autoencoder model and its encoding and decoding functions, which are pure."""

from typing import Any

import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from ebm_jax.errors import check_shape, require_count
from ebm_jax.models import perceptron
from ebm_jax.models.perceptron import Params
from ebm_jax.trees import Frozen, TypedNode
from ebm_jax.units import Units


class Autoencoder(TypedNode):
    """An encoder, and a decoder whose output is the field on the visible units.

    Attributes:
        visible: The output distribution, which defines the loss.
        encoder: The parameters of the encoder's `Perceptron`.
        decoder: The parameters of the decoder's `Perceptron`; only biases if weights are tied.
        input_scale: The divisor of the standardized inputs. Without it, one update on large counts
            can deactivate the first layer.
        activations: The activation of each encoder layer. The decoder's hidden layers mirror them.
    """

    visible: Units
    encoder: Params
    decoder: Params
    input_scale: Frozen
    activations: tuple[str, ...] = struct.field(pytree_node=False)

    @property
    def code_size(self) -> int:
        return perceptron.get_arrays(self.encoder, "bias")[-1].shape[-1]

    @property
    def is_tied(self) -> bool:
        return not any("kernel" in layer for layer in self.decoder.values())

    def compute_features(self, x: Array) -> list[Array]:
        return features(self, x)

    def compute_reconstruction_field(self, x: Array) -> Array:
        return decoded_field(self, encode(self, x))

    def get_upward_weights(self) -> list[Array]:
        return perceptron.get_arrays(self.encoder, "kernel")

    def _get_repr_fields(self) -> dict[str, Any]:
        kernels = perceptron.get_arrays(self.encoder, "kernel")
        return {"visible": self.visible, "encoder": kernels, "activations": self.activations}


def compute_mean_gain(units: Units) -> Array:
    """Return d(standardized mean) / d(field) for each Gaussian column, and 1 for the others."""
    variance = units.tail_variance()
    return jnp.where(variance > 0, variance, 1)


def run_encoder(
    model: Autoencoder, visible: ArrayLike, mixed_precision: bool = False
) -> list[Array]:
    """Return the scaled input, and the output of every encoder layer."""
    rows = jnp.asarray(visible, float)
    check_shape("visible", rows, (..., model.visible.width))
    inputs = model.visible.standardize(rows) / model.input_scale.value
    return perceptron.apply(model.encoder, model.activations, inputs, mixed_precision)


def features(model: Autoencoder, visible: ArrayLike) -> list[Array]:
    """Return the output of each encoder layer, `(..., layer width)`. The last is the code."""
    return run_encoder(model, visible)[1:]


def encode(model: Autoencoder, visible: ArrayLike) -> Array:
    """Map `(..., width)` rows to `(..., code_size)` codes. A VAE returns its posterior mean."""
    return run_encoder(model, visible)[-1]


def decoded_field(model: Autoencoder, codes: ArrayLike, mixed_precision: bool = False) -> Array:
    """Return the field on the visible units, `(..., width)`, for `codes` of `(..., code_size)`."""
    codes = jnp.asarray(codes, float)
    check_shape("codes", codes, (..., model.code_size))
    params = model.decoder
    if model.is_tied:
        kernels = [kernel.T for kernel in perceptron.get_arrays(model.encoder, "kernel")[::-1]]
        params = perceptron.make_params(kernels, perceptron.get_arrays(params, "bias"))
    activations = (*model.activations[-2::-1], "linear")
    output = perceptron.apply(params, activations, codes, mixed_precision)[-1]
    # The decoder outputs a Gaussian's mean, so its weights need not grow as the variance shrinks.
    return output / compute_mean_gain(model.visible)


def decode(model: Autoencoder, codes: ArrayLike) -> Array:
    """Return E[x | code], `(..., width)`, for `codes` of shape `(..., code_size)`.

    Multinomial sites get the mean count of the training data.
    """
    return model.visible.mean(decoded_field(model, codes))


def reconstruct(model: Autoencoder, visible: ArrayLike) -> Array:
    """Encode and decode `visible`, `(..., width)`. Multinomial sites keep their counts."""
    rows = jnp.asarray(visible, float)
    return model.visible.mean(decoded_field(model, encode(model, rows)), rows)


def interpolate(model: Autoencoder, start: ArrayLike, end: ArrayLike, num_steps: int = 10) -> Array:
    """Decode `num_steps` equally spaced points between the codes of `start` and `end`.

    Both have shape `(..., width)`, and the result has shape `(num_steps, ..., width)`.
    """
    require_count("num_steps", num_steps, minimum=2)
    return decode(model, jnp.linspace(encode(model, start), encode(model, end), num_steps))
