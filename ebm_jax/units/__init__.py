"""Unit types. A new subclass of `Units` works in every sampler, trainer and metric."""

from ebm_jax.trees import Frozen
from ebm_jax.units.base import LinearUnits, Moments, Units
from ebm_jax.units.binary import Bernoulli, Spin
from ebm_jax.units.categorical import Categorical
from ebm_jax.units.gaussian import Gaussian, Isotropic
from ebm_jax.units.groups import Groups
from ebm_jax.units.multinomial import Multinomial
from ebm_jax.units.rectified import DoubleRelu, Relu

__all__ = [
    "Bernoulli",
    "Categorical",
    "DoubleRelu",
    "Frozen",
    "Gaussian",
    "Groups",
    "Isotropic",
    "LinearUnits",
    "Moments",
    "Multinomial",
    "Relu",
    "Spin",
    "Units",
]
