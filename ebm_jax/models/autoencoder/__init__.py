"""Deep autoencoders: unrolled from a stack of RBMs or initialized at random, then fine-tuned."""

from ebm_jax.models.autoencoder.building import create, init, init_stack, unroll
from ebm_jax.models.autoencoder.coding import (
    Autoencoder,
    decode,
    decoded_field,
    encode,
    features,
    interpolate,
    reconstruct,
)
from ebm_jax.models.autoencoder.learning import loss, trainer
from ebm_jax.models.perceptron import Perceptron

__all__ = [
    "Autoencoder",
    "Perceptron",
    "create",
    "decode",
    "decoded_field",
    "encode",
    "features",
    "init",
    "init_stack",
    "interpolate",
    "loss",
    "reconstruct",
    "trainer",
    "unroll",
]
