"""A stack of dense layers, as a `flax.linen` module whose sizes follow from its parameters."""

from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ebm_jax.network.products import matmul_bfloat16

Params = dict[str, dict[str, Array]]

# Each activation, and the gain of its initializer: weight variance × mean of fan-in and fan-out.
_ACTIVATIONS: dict[str, tuple[Callable[[Array], Array], float]] = {
    "sigmoid": (nn.sigmoid, 16),
    "tanh": (nn.tanh, 1),
    "relu": (nn.relu, 2),
    "gelu": (nn.gelu, 2),
    "silu": (nn.silu, 2),
    "linear": (lambda x: x, 1),
}
ACTIVATIONS = tuple(_ACTIVATIONS)


def _dot_bfloat16(x: Array, kernel: Array, *_: Any, **__: Any) -> Array:
    return matmul_bfloat16(x, kernel)


class Perceptron(nn.Module):
    """A multilayer perceptron. A call returns its input and the output of every layer.

    Attributes:
        widths: The output width of each layer.
        activations: The name of each layer's activation function.
        mixed_precision: Whether to round the operands of matrix products to bfloat16.
    """

    widths: Sequence[int]
    activations: Sequence[str]
    mixed_precision: bool = False

    @nn.compact
    def __call__(self, x: Array) -> list[Array]:
        values = [x]
        dot = _dot_bfloat16 if self.mixed_precision else None
        for i, (width, activation) in enumerate(zip(self.widths, self.activations, strict=True)):
            layer = nn.Dense(width, precision="highest", dot_general=dot, name=f"layer_{i}")
            values.append(_ACTIVATIONS[activation][0](layer(values[-1])))
        return values


def make_params(kernels: Sequence[ArrayLike | None], biases: Sequence[ArrayLike]) -> Params:
    """Return the parameters of a `Perceptron`, omitting each kernel that is None (tied)."""
    layers = ({"kernel": k, "bias": b} for k, b in zip(kernels, biases, strict=True))
    return {
        f"layer_{i}": {name: jnp.asarray(x, float) for name, x in layer.items() if x is not None}
        for i, layer in enumerate(layers)
    }


def get_arrays(params: Params, name: str) -> list[Array]:
    """Return the array `name`, "kernel" or "bias", of each layer in order."""
    return [params[f"layer_{index}"][name] for index in range(len(params))]


def apply(
    params: Params, activations: Sequence[str], x: Array, mixed_precision: bool = False
) -> list[Array]:
    widths = tuple(bias.shape[-1] for bias in get_arrays(params, "bias"))
    module = Perceptron(widths, tuple(activations), mixed_precision)
    return module.apply({"params": params}, x)  # type: ignore[return-value]


def init_kernel(key: Array, shape: tuple[int, int], input_activation: str) -> Array:
    """Draw weights that preserve the variance of the activations (Glorot and Bengio 2010)."""
    gain = _ACTIVATIONS[input_activation][1]
    return nn.initializers.variance_scaling(gain, "fan_avg", "uniform")(key, shape, float)


def compute_centering_bias(kernel: Array, input_activation: str) -> Array:
    """Return the bias that cancels inputs of activation(0), which is nonzero for a sigmoid."""
    return -_ACTIVATIONS[input_activation][0](jnp.zeros(())) * kernel.sum(0)
