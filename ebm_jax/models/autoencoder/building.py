"""Constructors of autoencoders: from arrays, at random, or from a pretrained stack of RBMs."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ebm_jax.data import Data, as_rows, compute_moments
from ebm_jax.errors import InputError, require_choice, require_count
from ebm_jax.models import dbn, perceptron, rbm
from ebm_jax.models.autoencoder.coding import Autoencoder, compute_mean_gain
from ebm_jax.models.dbn import BeliefNet
from ebm_jax.models.initialization import fit_units, has_rows, units_for
from ebm_jax.network import Network
from ebm_jax.network.couplings import Dense
from ebm_jax.trees import Frozen
from ebm_jax.units import Bernoulli, Gaussian, Isotropic, Spin, Units

Layer = tuple[Any, ArrayLike]  # a kernel, or None in a tied decoder, and a bias

# The activation function that equals the mean of each unit type.
_ACTIVATIONS = {Bernoulli: "sigmoid", Spin: "tanh", Gaussian: "linear", Isotropic: "linear"}
PRETRAINED_UNITS = {"sigmoid": "bernoulli", "tanh": "spin"}


def create(
    visible: Units,
    encoder: Sequence[Layer],
    decoder: Sequence[Layer],
    activations: Sequence[str],
    input_scale: ArrayLike = 1.0,
) -> Autoencoder:
    """Return the autoencoder with these parameters.

    Args:
        visible: The output distribution.
        encoder: A `(kernel, bias)` pair per layer, of shapes `(inputs, outputs)` and `(outputs,)`.
        decoder: The same, with the encoder's widths reversed. If every kernel is None, the decoder
            uses the transposed encoder kernels.
        activations: The activation of each encoder layer; see `init`.
        input_scale: The divisor of the standardized inputs.
    """
    for activation in activations:
        require_choice("activation", activation, perceptron.ACTIVATIONS)
    widths = [visible.width, *(np.size(bias) for _, bias in encoder)]
    shapes = [*pairwise(widths), *pairwise(widths[::-1])]
    kernels = [kernel for kernel, _ in (*encoder, *decoder)]
    if all(kernel is None for kernel in kernels[len(encoder) :]):
        shapes[len(encoder) :] = [()] * len(encoder)  # type: ignore[list-item]
    is_mirrored = [np.size(bias) for _, bias in decoder] == widths[-2::-1]
    if not is_mirrored or [*map(np.shape, kernels)] != shapes or len(activations) != len(encoder):
        raise InputError(f"widths {widths} need kernels of shapes {shapes} and an activation each")
    params = [perceptron.make_params(*zip(*layers, strict=True)) for layers in (encoder, decoder)]
    scale = Frozen(jnp.asarray(input_scale, float))
    return Autoencoder(visible, params[0], params[1], scale, tuple(activations))


def _check_sizes(hidden: Sequence[int]) -> None:
    if not isinstance(hidden, Sequence) or not hidden:
        raise InputError(f"hidden must list the layer sizes, such as [500, 30], got {hidden!r}")
    for size in hidden:
        require_count("each size in hidden", size)


def _choose_output_units(data: Data, visible: str | Units | None) -> Units:
    """Return `units_for(data, visible)`, with Gaussian as Isotropic unless passed as a layer."""
    units = units_for(data, visible)
    is_default_gaussian = type(units) is Gaussian and units is not visible and units is not data
    return Isotropic.create(units.width) if is_default_gaussian else units


def _compute_input_scale(units: Units, magnitudes: Array) -> Array:
    """Return the RMS of `magnitudes`, at least 1, for counts; and 1 for other unit types."""
    return jnp.maximum(jnp.sqrt(jnp.square(magnitudes).mean()) * units.has_counts, 1)


def init(
    key: Array,
    data: Data,
    hidden: Sequence[int],
    *,
    activation: str = "gelu",
    visible: str | Units | None = None,
    tied: bool = False,
    weights: Any = None,
) -> Autoencoder:
    """Initialize an autoencoder with random weights.

    Args:
        key: The PRNG key.
        data: A data set, the number of visible sites, or a visible layer, as in `rbm.init`.
        hidden: The widths of the encoder's layers. The last layer is the code, and is linear.
        activation: "sigmoid", "tanh", "relu", "gelu", "silu" or "linear".
        visible: The output distribution, which defines the loss: "gaussian" (squared error),
            "bernoulli" (cross-entropy), "multinomial" or a layer. The default is as in `rbm.init`.
        tied: Whether the decoder uses the transposed encoder kernels.
        weights: The sample weights of `data`, `(num_rows,)`.

    Examples:
        >>> model = ebm.autoencoder.init(jax.random.key(0), 6, [2])
        >>> ebm.autoencoder.encode(model, jnp.ones((5, 6))).shape
        (5, 2)
    """
    _check_sizes(hidden)
    require_choice("activation", activation, perceptron.ACTIVATIONS)
    units = fit_units(data, _choose_output_units(data, visible), weights)
    widths = [units.width, *hidden]
    input_activations = ["linear", *[activation] * (len(hidden) - 1)]

    def init_kernels(key: Array, widths: list[int]) -> list[Array]:
        keys = jax.random.split(key, len(hidden))
        return list(map(perceptron.init_kernel, keys, pairwise(widths), input_activations))

    def add_biases(kernels: list[Array]) -> list[Layer]:
        biases = map(perceptron.compute_centering_bias, kernels, input_activations)
        return list(zip(kernels, biases, strict=True))

    zero = jnp.zeros(units.width)
    moments: Any = compute_moments(as_rows(data), weights) if has_rows(data) else None
    mean, variance = moments[:2] if moments else (units.mean(zero), units.variance(zero))
    center = units.standardize(jnp.asarray(mean, float))
    deviation = units.standardize(jnp.asarray(mean + variance**0.5, float)) - center
    scale = _compute_input_scale(units, deviation)
    encoder_key, decoder_key = jax.random.split(key)
    kernels = init_kernels(encoder_key, widths)
    encoder = [(kernels[0], -center / scale @ kernels[0]), *add_biases(kernels)[1:]]
    if tied:
        decoder: list[Layer] = [(None, b) for _, b in add_biases([x.T for x in kernels[::-1]])]
    else:
        decoder = add_biases(init_kernels(decoder_key, widths[::-1]))
    return create(units, encoder, decoder, [*input_activations[1:], "linear"], scale)


def init_stack(
    key: Array,
    data: Data,
    hidden: Sequence[int],
    *,
    activation: str = "sigmoid",
    visible: str | Units | None = None,
    weights: Any = None,
) -> BeliefNet:
    """Initialize RBMs to pretrain and `unroll`. The code layer is unit-variance Gaussian.

    The arguments are those of `init`, but `activation` must be "sigmoid" (Bernoulli hidden units)
    or "tanh" (spins).
    """
    _check_sizes(hidden)
    require_choice("the activation of a pretrained autoencoder", activation, PRETRAINED_UNITS)
    layers = [rbm.layer(PRETRAINED_UNITS[activation], size) for size in hidden[:-1]]
    layers.append(Isotropic.create(hidden[-1]))
    return dbn.init(key, data, layers, visible=_choose_output_units(data, visible), weights=weights)


def _make_mean_layer(kernel: Array, units: Any) -> Layer:
    """Return the dense layer whose activation is the standardized mean of `units`."""
    if type(units) not in _ACTIVATIONS:
        raise InputError(f"unroll requires Bernoulli, spin or Gaussian hidden units, got {units}")
    return kernel * compute_mean_gain(units), units.bias * compute_mean_gain(units)


def unroll(model: BeliefNet | Network, *, tied: bool = False) -> Autoencoder:
    """Return the autoencoder that propagates means up a stack of RBMs and back down.

    Gaussian visible units become `Isotropic`, so that the loss is the squared error.

    Args:
        model: An RBM, or a belief network without label units.
        tied: Whether the encoder and the decoder share one copy of the weights.
    """
    net = dbn.from_rbms([model]) if isinstance(model, Network) else model
    is_rbm_stack = isinstance(net, BeliefNet) and net.classes is None and len(net.top.layers) <= 2
    if not is_rbm_stack or not all(isinstance(coupling, Dense) for coupling in net.couplings):
        raise InputError("only an RBM or a belief network of RBMs without labels can be unrolled")
    top = [coupling.matrix for coupling in net.top.couplings]
    upward = [*(coupling.matrix for coupling in net.recognition.couplings), *top]
    downward = [x.T for x in (*(coupling.matrix for coupling in net.generative.couplings), *top)]
    hidden = [*net.recognition.layers[1:], *net.top.layers[1:]]
    visible, *generated = [*net.generative.layers[:-1], net.top.visible]
    if tied and any(type(part) is Gaussian for x in (visible, *hidden) for _, part in x.parts()):
        raise InputError("tied=True is not supported with learned variances; use Isotropic units")

    encoder = list(map(_make_mean_layer, upward, hidden))
    output = downward[0] * compute_mean_gain(visible), jnp.zeros(visible.width)
    if type(visible) is Gaussian:
        rms_scale = jnp.sqrt(jnp.square(visible.scale.value).mean())
        ratio = visible.scale.value / rms_scale
        scale = Frozen(jnp.full(visible.width, rms_scale))
        encoder[0] = encoder[0][0] / ratio[:, None], encoder[0][1]
        output = output[0] * ratio, visible.bias * compute_mean_gain(visible) * ratio
        visible = Isotropic.create(visible.width).replace(location=visible.location, scale=scale)
    decoder = [output, *map(_make_mean_layer, downward[1:], generated)][::-1]
    activations = [_ACTIVATIONS[type(units)] for units in hidden]
    if tied:
        return create(visible, encoder, [(None, bias) for _, bias in decoder], activations)
    mean_input = visible.standardize(visible.mean(jnp.zeros(visible.width)))
    factor = _compute_input_scale(visible, mean_input)
    encoder[0] = encoder[0][0] * factor, encoder[0][1]
    return create(visible, encoder, decoder, activations, factor)
