"""Compiled trainer calls, and gradients in the layout of the oracle."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np


@partial(jax.jit, static_argnums=0)
def run_first_step(trainer, key, model, batch):
    """Initialize `trainer`, and return the `(state, info)` of its first step."""
    return trainer.step(trainer.init(key, model, batch), batch)


@partial(jax.jit, static_argnums=0)
def compute_gradient(trainer, state, batch):
    """Return the negated update, which is the gradient if the optimizer is `optax.sgd(1.0)`."""
    return jax.tree.map(jnp.subtract, state.model, trainer.step(state, batch)[0].model)


@partial(jax.jit, static_argnums=(0, 4))
def sample_gradients(trainer, key, model, batch, num_samples):
    """Return the gradients of `num_samples` independent first steps, stacked on axis 0."""

    def sample_gradient(key):
        return compute_gradient(trainer, trainer.init(key, model, batch), batch)

    return jax.vmap(sample_gradient)(jax.random.split(key, num_samples))


def flatten_rbm(gradient):
    """Concatenate the visible biases, hidden biases and weights of one RBM, or of a stack."""
    weights = np.asarray(gradient.couplings[0].weights)
    biases = [layer.bias for layer in gradient.layers]
    return np.concatenate([*biases, weights.reshape(*weights.shape[:-2], -1)], axis=-1)


def compute_moment_difference(reference, positive, negative):
    """Return the gradient, in the order of `flatten_rbm`, for two visible distributions."""
    pairs = zip(reference.moments(positive), reference.moments(negative), strict=True)
    return np.concatenate([(second - first).ravel() for first, second in pairs])
