"""The edges of a sparse coupling, and a coloring that lets sites update in parallel."""

import hashlib
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from ebm_jax.errors import InputError, import_extra


@dataclass(frozen=True)
class Graph:
    """The pairs of coupled sites. It is part of a model's pytree structure, like a shape."""

    edges: np.ndarray = field(compare=False, repr=False)  # (num_edges, 2) site indices
    num_sites: tuple[int, int]  # of the layer at each end
    colors: np.ndarray | None = field(default=None, compare=False, repr=False)  # lateral only
    digest: str = ""  # compared in place of the arrays

    def __post_init__(self) -> None:
        digest = hashlib.blake2b(digest_size=8)
        for name in ("edges", "colors"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, np.array(getattr(self, name), np.int32, order="C"))
                digest.update(getattr(self, name).tobytes())
        object.__setattr__(self, "digest", digest.hexdigest())


class Block(NamedTuple):
    """Sites of one color. `neighbors` and `arcs` have shape `(maximum degree, sites)`."""

    sites: np.ndarray
    neighbors: np.ndarray
    arcs: np.ndarray  # e is edge e, num_edges + e is its reverse, and 2 num_edges is padding


def validate_edges(edges: Any, num_sites: int) -> np.ndarray:
    """Return `edges` as `(num_edges, 2)` indices, rejecting self-loops and duplicates."""
    try:
        pairs = np.asarray(edges) if len(edges) else np.zeros((0, 2), int)
    except (TypeError, ValueError) as error:
        raise InputError("edges must be pairs of site indices") from error
    if pairs.ndim != 2 or pairs.shape[1] != 2 or pairs.dtype.kind not in "iu":
        raise InputError(f"edges must be pairs of integers, got {pairs.dtype} {pairs.shape}")
    is_duplicate = np.ones(len(pairs), bool)
    is_duplicate[np.unique(np.sort(pairs), axis=0, return_index=True)[1]] = False
    violations = {
        f"is out of range for {num_sites} sites": ((pairs < 0) | (pairs >= num_sites)).any(1),
        "is a self-coupling": pairs[:, 0] == pairs[:, 1],
        "is listed twice; give each pair once, in either direction": is_duplicate,
    }
    for message, is_invalid in violations.items():
        if is_invalid.any():
            raise InputError(f"the edge {tuple(pairs[is_invalid.argmax()].tolist())} {message}")
    return pairs


def color_graph(edges: np.ndarray, num_sites: int) -> np.ndarray:
    """Assign each site a color that its neighbors lack, using two colors if possible."""
    networkx = import_extra("networkx", "graphs", "A sparse Boltzmann machine")
    graph = networkx.empty_graph(num_sites)
    graph.add_edges_from(edges.tolist())
    color = networkx.bipartite.color if networkx.is_bipartite(graph) else networkx.greedy_color
    colors = color(graph)
    return np.array([colors[site] for site in range(num_sites)])


def make_color_blocks(graph: Graph, sites: np.ndarray) -> list[Block]:
    """Group `sites` by color and then by degree, so that padding at most doubles the memory."""
    assert graph.colors is not None
    targets, sources = np.concatenate([graph.edges, graph.edges[:, ::-1]]).T
    table = scipy.sparse.csr_array((np.arange(len(targets)), (targets, sources)), graph.num_sites)
    degrees = np.diff(table.indptr)
    blocks = []
    for color in np.unique(graph.colors[sites]):
        remaining = sites[graph.colors[sites] == color]
        while len(remaining):
            offsets = np.arange(degrees[remaining].max())[:, None]
            is_selected = 2 * degrees[remaining] >= len(offsets)
            selected = remaining[is_selected]
            remaining = remaining[~is_selected]
            is_edge = offsets < degrees[selected]
            indices = np.where(is_edge, table.indptr[selected] + offsets, 0)
            arcs = np.where(is_edge, table.data[indices], len(targets))
            blocks.append(Block(selected, table.indices[indices], arcs))
    return blocks
