"""Associative memories: the Hopfield network, and its dense and modern variants."""

from ebm_jax.models.hopfield.dynamics import RecallInfo, cooling, recall
from ebm_jax.models.hopfield.learning import store, unlearning
from ebm_jax.models.hopfield.measures import basin_sizes, flip, is_stable, mix, occlude, overlaps
from ebm_jax.models.hopfield.memories import DenseMemory, HopfieldNet, Memory, ModernMemory

__all__ = [
    "DenseMemory",
    "HopfieldNet",
    "Memory",
    "ModernMemory",
    "RecallInfo",
    "basin_sizes",
    "cooling",
    "flip",
    "is_stable",
    "mix",
    "occlude",
    "overlaps",
    "recall",
    "store",
    "unlearning",
]
