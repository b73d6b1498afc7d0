"""The general Boltzmann machine, in which any two sites may be coupled.

    E(x) = −b·x − Σ_{i<j} x_i W_ij x_j

Site indices count the visible units first and then the hidden ones. With categorical units, this
is the Potts model. Matrices and graphs are read on the host; `energy`, `fill_in` and
`simulated_annealing` are pure.
"""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array
from jax.typing import ArrayLike

from ebm_jax import network
from ebm_jax.data import Data
from ebm_jax.data.validation import as_finite_array
from ebm_jax.errors import InputError, check_shape, require_count
from ebm_jax.models.initialization import fit_units, init_weights, make_hidden_layer
from ebm_jax.network import Network, graph
from ebm_jax.network.couplings import Coupling, Dense, Lateral, Sparse
from ebm_jax.sampling.search import fill_in, simulated_annealing
from ebm_jax.units import Bernoulli, LinearUnits, Spin, Units

__all__ = [
    "Ising",
    "create",
    "energy",
    "fill_in",
    "from_edges",
    "from_ising",
    "init",
    "simulated_annealing",
    "to_ising",
    "weights",
]


class Ising(NamedTuple):
    """The parameters of E(s) = −h·s − Σ_{i<j} s_i J_ij s_j over spins ±1.

    Attributes:
        h: The external fields, `(num_spins,)`.
        J: The symmetric couplings, `(num_spins, num_spins)`, as a dense or SciPy sparse array.
    """

    h: np.ndarray
    J: Any


def _validate_layers(visible: Units, hidden: Units | None) -> list[Units]:
    if hidden is not None and not isinstance(hidden, LinearUnits):
        raise InputError("coupled hidden units must have a linear energy, as Bernoulli units do")
    return [visible] if hidden is None else [visible, hidden]


def _check_symmetric(matrix: Any, size: int) -> None:
    check_shape("the couplings", matrix, (size, size))
    asymmetry = abs(matrix - matrix.T)
    if asymmetry.max() > 1e-6 * abs(matrix).max():  # above float32 rounding error
        i, j = np.unravel_index(asymmetry.argmax(), asymmetry.shape)
        raise InputError(
            f"couplings must be symmetric, but [{i}, {j}] is {matrix[i, j]:g} and [{j}, {i}] is "
            f"{matrix[j, i]:g}. For a triangular matrix J, pass J + J.T"
        )


def create(visible: Units, weights: ArrayLike, *, hidden: Units | None = None) -> Network:
    """Return a dense Boltzmann machine.

    Args:
        visible: The visible layer.
        weights: The symmetric matrix W over the visible and then the hidden columns. Its entries
            within one site, such as the diagonal, must be zero.
        hidden: The hidden layer, if any. It must be `LinearUnits`.
    """
    layers = _validate_layers(visible, hidden)
    matrix = as_finite_array("the couplings", weights)
    widths = np.concatenate([layer.site_widths for layer in layers])
    sites = np.repeat(np.arange(len(widths)), widths)
    _check_symmetric(matrix, len(sites))
    if (loops := sites[((sites[:, None] == sites) & (matrix != 0)).any(1)]).size:
        raise InputError(f"site {loops[0]} has a self-coupling; the diagonal must be zero")
    upper = np.triu(matrix)
    spans = slice(visible.width), slice(visible.width, None)
    couplings: list[Coupling] = [] if hidden is None else [Dense(jnp.asarray(upper[spans], float))]
    for index, (layer, span) in enumerate(zip(layers, spans, strict=False)):
        site_widths = None if layer.num_sites == layer.width else tuple(layer.site_widths.tolist())
        block = jnp.asarray(upper[span, span], float)
        couplings.append(Lateral(block, (index, index), site_widths=site_widths))
    return network.connect(layers, couplings)


def _parse_edges(edges: Any, weights: Any, num_sites: int) -> tuple[Any, Any]:
    """Return the index pairs and weights of an edge list or a networkx graph."""
    if not hasattr(edges, "adj"):
        return edges, 1.0 if weights is None else weights
    is_indexed = all(isinstance(node, Integral) for node in edges)
    if not is_indexed and len(edges) != num_sites:
        raise InputError(f"the graph has {len(edges)} named nodes, but there are {num_sites} sites")
    indices = {node: node if is_indexed else index for index, node in enumerate(edges)}
    triples = list(edges.edges(data="weight", default=1.0))
    pairs = [(indices[first], indices[second]) for first, second, _ in triples]
    return pairs, [weight for *_, weight in triples] if weights is None else weights


def from_edges(
    visible: Units,
    edges: Any,
    weights: ArrayLike | None = None,
    *,
    hidden: Units | None = None,
    colors: ArrayLike | None = None,
) -> Network:
    """Return a sparse Boltzmann machine, whose memory and time are linear in the number of edges.

    Args:
        visible: The visible layer.
        edges: Site index pairs, `(num_edges, 2)`, or a networkx graph. Integer nodes are site
            indices; other nodes are indexed in the graph's order.
        weights: A scalar or `(num_edges,)`; by default the graph's "weight" attribute, or else 1.
            For sites of K categories, `(num_edges, K, K)`; a number w means w times the identity.
        hidden: The hidden layer, if any. It must be `LinearUnits`.
        colors: A proper vertex coloring, `(num_sites,)`. By default networkx computes one.
    """
    layers = _validate_layers(visible, hidden)
    sizes = [layer.num_sites for layer in layers]
    width, *other_widths = {width for layer in layers for width in layer.site_widths.tolist()}
    if other_widths:
        raise InputError("the sites of a sparse machine must all have the same number of columns")
    edges, weights = _parse_edges(edges, weights, sum(sizes))
    pairs = graph.validate_edges(edges, sum(sizes))
    values = as_finite_array("weights", weights)
    if values.shape not in ((), (len(pairs),), (len(pairs), width, width)):
        raise InputError(f"{len(pairs)} edges need one weight each, got shape {values.shape}")
    if values.ndim < 3:
        values = np.broadcast_to(values, len(pairs))[:, None, None] * np.eye(width)
    if colors is not None:
        colors = np.asarray(colors)
        if colors.shape != (sum(sizes),) or np.equal(*colors[pairs.T]).any():
            raise InputError("colors must have one entry per site, and differ for adjacent sites")
        colors = np.unique(colors, return_inverse=True)[1]

    values = np.where((pairs[:, 0] > pairs[:, 1])[:, None, None], values.mT, values)
    values = values[:, 0, 0] if width == 1 else values
    pairs = np.sort(pairs)
    site_layers = np.repeat(np.arange(len(sizes)), sizes)
    couplings = []
    for i, j in ((0, 1), (0, 0), (1, 1)):
        if (mask := (site_layers[pairs] == (i, j)).all(1)).any():
            local_pairs = pairs[mask] - sizes[0] * np.array([i, j])
            coloring = None if i != j or colors is None else colors[site_layers == i]
            if i == j and colors is None:
                coloring = graph.color_graph(local_pairs, sizes[i])
            subgraph = graph.Graph(local_pairs, (sizes[i], sizes[j]), coloring)
            couplings.append(Sparse(jnp.asarray(values[mask], float), (i, j), graph=subgraph))
    return network.connect(layers, couplings)


def init(
    key: Array,
    data: Data,
    num_hidden: int = 0,
    *,
    edges: Any = None,
    visible: str | Units | None = None,
    hidden: str | Units = "bernoulli",
    weights: Any = None,
) -> Network:
    """Initialize a Boltzmann machine, with zero weights within each layer.

    It is fully connected unless `edges`, as in `from_edges`, is given. The other arguments are
    those of `rbm.init`, except that `num_hidden` may be 0.

    Examples:
        >>> ebm.boltzmann.weights(ebm.boltzmann.init(jax.random.key(0), 4, 2)).shape
        (6, 6)
    """
    units = fit_units(data, visible, weights)
    require_count("num_hidden", num_hidden, minimum=0)
    has_hidden = num_hidden or isinstance(hidden, Units)
    latent = make_hidden_layer(hidden, num_hidden or None) if has_hidden else None
    if edges is None:
        width = units.width + (0 if latent is None else latent.width)
        model = create(units, np.zeros((width, width)), hidden=latent)
    else:
        model = from_edges(units, edges, 0.0, hidden=latent)
    couplings = (  # random weights between the layers break the symmetry of the hidden units
        x if x.is_lateral else x.replace(weights=init_weights(key, *x.weights.shape))
        for x in model.couplings
    )
    return model.replace(couplings=tuple(couplings))


def energy(model: Network, visible: ArrayLike, hidden: ArrayLike | None = None) -> Array:
    """Return E(v, h), or E(v) without hidden units, of shape `(...)` for `(..., width)` states."""
    network.require_network("energy", model)
    values = [visible] if hidden is None else [visible, hidden]
    if (hidden is None) != (len(model.layers) == 1):
        raise InputError(f"energy needs values for {len(model.layers)} layers, got {len(values)}")
    return network.free_energy(model, tuple(model.state(x, i)[i] for i, x in enumerate(values)))


def weights(model: Network) -> Any:
    """Return the symmetric W over the columns of all layers, in SciPy CSR for a sparse machine."""
    network.require_network("weights", model)
    starts = np.cumsum([0, *(layer.width for layer in model.layers)])
    upper = scipy.sparse.csr_array((starts[-1], starts[-1]))
    for coupling in model.couplings:
        if isinstance(coupling, Sparse):
            values = np.asarray(coupling.apply_strength(coupling.edge_matrices), np.float64)
            edge, *offsets = np.indices(values.shape).reshape(3, -1)
            indices = (coupling.graph.edges[edge] * values.shape[1:]).T + offsets
        else:
            values = np.asarray(coupling.matrix, np.float64)
            values = np.triu(values) if coupling.is_lateral else values
            indices = np.indices(values.shape).reshape(2, -1)
        indices = tuple(indices + starts[list(coupling.ends), None])
        upper += scipy.sparse.csr_array((values.ravel(), indices), upper.shape)
    is_sparse = all(isinstance(coupling, Sparse) for coupling in model.couplings)
    return upper + upper.T if is_sparse else (upper + upper.T).toarray()


def from_ising(h: ArrayLike, J: Any) -> Network:
    """Return the spin model with E(s) = −h·s − Σ_{i<j} s_i J_ij s_j.

    D-Wave's tools use the opposite sign for both `h` and `J`.

    Args:
        h: The external fields, `(num_spins,)`.
        J: A symmetric matrix, `(num_spins, num_spins)`. A SciPy sparse matrix, a mapping
            `{(i, j): J_ij}` or a networkx graph gives a sparse machine.

    Examples:
        >>> model = ebm.boltzmann.from_ising([0.5, 0], [[0, 1], [1, 0]])
        >>> ebm.boltzmann.energy(model, [[1, 1], [1, -1]]).tolist()
        [-1.5, 0.5]
    """
    spins = Spin(jnp.asarray(as_finite_array("h", h), float))
    check_shape("h", spins.bias, (None,))
    if isinstance(J, Mapping):
        return from_edges(spins, list(J), list(J.values()))  # type: ignore[arg-type]
    if not scipy.sparse.issparse(J):
        return from_edges(spins, J) if hasattr(J, "adj") else create(spins, J)
    _check_symmetric(scipy.sparse.csr_array(J), spins.width)
    rows, columns, values = scipy.sparse.find(scipy.sparse.triu(J))
    return from_edges(spins, np.stack([rows, columns], 1), values)


def to_ising(model: Network) -> Ising:
    """Return the `Ising` form of a network of Bernoulli or spin units. The value 0 maps to −1."""
    network.require_network("to_ising", model)
    parts: list[Any] = [part for layer in model.layers for _, part in layer.parts()]
    if not all(isinstance(part, Bernoulli | Spin) for part in parts):
        raise InputError("to_ising requires Bernoulli or spin units in every layer")
    bias = np.concatenate([part.bias for part in parts], dtype=np.float64)
    shift = np.concatenate([np.full(x.width, isinstance(x, Bernoulli) / 2) for x in parts])
    scale = scipy.sparse.diags_array(1 - shift)  # x = scale · s + shift
    matrix = weights(model)
    return Ising(scale @ (bias + matrix @ shift), scale @ matrix @ scale)
