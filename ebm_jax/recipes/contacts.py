"""Contact prediction, with the conventions for alignments as defaults."""

import numpy as np

import ebm_jax as ebm
from ebm_jax.errors import require_count
from ebm_jax.io.tabular.table import Table
from ebm_jax.network import Network

_ALIGNMENT_SEPARATION = 5


def predict_contacts(
    model: Network, table: Table, min_separation: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the coupling strengths in file order, and the site pairs `(2, pairs)` by strength."""
    is_alignment = table.schema.alphabet is not None
    if min_separation is None:
        min_separation = _ALIGNMENT_SEPARATION if is_alignment else 1
    require_count("min_separation=", min_separation)
    weights = ebm.sequences.relatives(table.rows).weights if is_alignment else table.weights
    gap = 0 if is_alignment else None
    strengths = ebm.sequences.coupling_strengths(model, table.rows, weights=weights, gap=gap)
    if len(strengths) == len(order := table.schema.file_order):
        strengths = strengths[np.ix_(order, order)]
    pairs = np.triu_indices(len(strengths), min_separation)
    return strengths, np.array(pairs)[:, np.argsort(-strengths[pairs])]
