"""Matrix products at a stated precision."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array


def matmul_float32(first: Array, second: Array) -> Array:
    # The default is TF32 on GPUs and bfloat16 on TPUs, which is too coarse for a likelihood.
    return jnp.matmul(first, second, precision="highest")


@partial(jax.jit, static_argnums=2)
def _contract_row(row: Array, matrix: Array, axis: int) -> Array:
    """On a CPU the default precision equals "highest", which is ten times slower for one row."""
    default = partial(jnp.tensordot, axes=(-1, axis))
    highest = partial(default, precision="highest")
    return jax.lax.platform_dependent(row, matrix, cpu=default, default=highest)


def contract(x: Array, matrix: Array, axis: int) -> Array:
    """Contract the last axis of `x` with `axis` of `matrix`, at the precision of its dtype."""
    if matrix.dtype == jnp.bfloat16:
        return matmul_bfloat16(x, matrix, axis)
    if x.size == x.shape[-1]:
        return _contract_row(x, matrix, axis)
    return jnp.tensordot(x, matrix, (-1, axis), precision="highest")


def _dot_bfloat16(x: Array, matrix: Array, axis: int) -> Array:
    operands = x.astype(jnp.bfloat16), matrix.astype(jnp.bfloat16)
    axes = ((1,), (axis,)), ((), ())
    return jax.lax.dot_general(*operands, axes, preferred_element_type=jnp.result_type(float))


def _compute_cotangents(axis: int, inputs: tuple[Array, Array], cotangent: Array) -> tuple:
    x, matrix = inputs
    first, second = (cotangent, x) if axis else (x, cotangent)
    # Without the barrier, XLA fuses the transpose into the product and uses float32 on a CPU.
    transposed = jax.lax.optimization_barrier(first.T.ravel()).reshape(first.T.shape)
    return (
        _dot_bfloat16(cotangent, matrix, 1 - axis).astype(x.dtype),
        _dot_bfloat16(transposed, second, 0).astype(matrix.dtype),
    )


# JAX's own rule would keep the cotangent in float32, and with it two of the three products.
_dot_bfloat16_vjp = jax.custom_vjp(_dot_bfloat16, nondiff_argnums=(2,))
_dot_bfloat16_vjp.defvjp(
    lambda x, matrix, axis: (_dot_bfloat16(x, matrix, axis), (x, matrix)), _compute_cotangents
)


def matmul_bfloat16(x: Array, matrix: Array, axis: int = 0) -> Array:
    """Contract `x` with `axis` of `matrix` using bfloat16 operands, in the gradient too."""
    return _dot_bfloat16_vjp(x.reshape(-1, x.shape[-1]), matrix, axis).reshape(*x.shape[:-1], -1)
