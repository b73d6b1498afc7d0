"""Models with couplings within a layer: sparse Ising models and Hopfield networks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np

import ebm_jax as ebm
from experiments.benchmarks.peers import import_baselines
from experiments.benchmarks.rbm import format_chain_count
from experiments.benchmarks.timing import EBM_JAX, Benchmark, Case, Workload

_SPIN_UPDATES_PER_SECOND = 4e7  # approximate, of thrml
Sampler = Callable[[jax.Array, jax.Array], jax.Array]  # (key, spins) -> spins


@dataclass(frozen=True)
class SpinGlass:
    fields: np.ndarray
    edges: np.ndarray
    weights: np.ndarray
    colors: np.ndarray

    def make_model(self) -> ebm.Network:
        spins = ebm.units.Spin(jnp.asarray(self.fields, float))
        return ebm.boltzmann.from_edges(spins, self.edges, self.weights, colors=self.colors)


def make_spin_glass(graph: nx.Graph, rng: np.random.Generator) -> SpinGlass:
    graph = nx.convert_node_labels_to_integers(graph)
    coloring = (nx.bipartite.color if nx.is_bipartite(graph) else nx.greedy_color)(graph)
    fields = rng.normal(0, 0.2, len(graph))
    weights = rng.normal(0, 0.2, len(graph.edges))
    colors = np.array([coloring[node] for node in range(len(graph))])
    return SpinGlass(fields, np.array(graph.edges), weights, colors)


def make_gibbs_sampler(glass: SpinGlass, num_sweeps: int) -> Sampler:
    model = glass.make_model()
    run_chains = jax.jit(ebm.gibbs.run, static_argnums=3)
    return lambda key, spins: run_chains(key, model, (spins,), num_sweeps)[0]


def make_thrml_sampler(glass: SpinGlass, num_sweeps: int) -> Sampler:
    import thrml
    from thrml.models import IsingEBM, IsingSamplingProgram

    nodes = [thrml.SpinNode() for _ in glass.fields]
    edges = [(nodes[first], nodes[second]) for first, second in glass.edges]
    parameters = (jnp.asarray(x, float) for x in (glass.fields, glass.weights, 1.0))
    groups = [np.flatnonzero(glass.colors == color) for color in np.unique(glass.colors)]
    blocks = [thrml.Block([nodes[site] for site in group]) for group in groups]
    program = IsingSamplingProgram(IsingEBM(nodes, edges, *parameters), blocks, [])
    schedule = thrml.SamplingSchedule(num_sweeps, 1, 1)
    output_blocks = [thrml.Block(nodes)]

    def run_chain(key: jax.Array, spins: jax.Array) -> jax.Array:
        state = [spins[group] > 0 for group in groups]
        return 2.0 * thrml.sample_states(key, program, schedule, state, [], output_blocks)[0][0] - 1

    return jax.jit(lambda key, spins: jax.vmap(run_chain)(jax.random.split(key, len(spins)), spins))


def define_ising(
    name: str, make_graph: Callable[[], nx.Graph], num_chains: int, seconds: float
) -> Benchmark:
    def build_case() -> Case:
        glass = make_spin_glass(make_graph(), np.random.default_rng(0))
        model = glass.make_model()
        initial_spins = jnp.ones((num_chains, len(glass.fields)))
        num_spin_updates = seconds * _SPIN_UPDATES_PER_SECOND
        num_sweeps = max(round(num_spin_updates / max(initial_spins.size, 4000)), 50)

        def make_workload(make_sampler: Callable[[SpinGlass, int], Sampler]) -> Workload:
            sampler = make_sampler(glass, num_sweeps)
            return lambda seed: sampler(jax.random.key(seed), initial_spins)

        implementations = {
            EBM_JAX: partial(make_workload, make_gibbs_sampler),
            "thrml": partial(make_workload, make_thrml_sampler),
        }
        return Case(
            implementations, lambda spins: ebm.boltzmann.energy(model, spins).mean(), num_sweeps
        )

    return Benchmark(f"Gibbs sweep, {name}, {format_chain_count(num_chains)}", build_case)


def define_recall(num_units: int, num_cues: int, synchronous: bool) -> Benchmark:
    def build_case() -> Case:
        rng = np.random.default_rng(0)
        patterns = rng.choice(np.float32([-1, 1]), (max(num_units // 20, 2), num_units))
        targets = patterns[rng.integers(len(patterns), size=num_cues)]
        cues = np.where(rng.random(targets.shape) < 0.2, -targets, targets)
        model = ebm.hopfield.store(patterns, "hebbian")
        weights = patterns.T @ patterns * (1 - np.eye(num_units))

        def recall_patterns(seed: int) -> np.ndarray:
            key = jax.random.key(seed)
            return np.asarray(ebm.hopfield.recall(key, model, cues, synchronous=synchronous)[0])

        implementations = {
            EBM_JAX: lambda: recall_patterns,
            "PyTorch": lambda: import_baselines().make_recall(weights, cues, synchronous),
        }
        return Case(implementations, lambda states: ((states - cues) * targets).mean(), num_cues)

    order = "synchronous" if synchronous else "asynchronous"
    name = f"Hopfield recall of one of {num_cues:,} cues, {num_units:,} units, {order}"
    return Benchmark(name, build_case)


def list_benchmarks(seconds: float, quick: bool) -> list[Benchmark]:
    if quick:
        return [
            define_ising(
                "8×8 lattice", partial(nx.grid_2d_graph, 8, 8, periodic=True), 256, seconds
            ),
            *(define_recall(60, 100, synchronous) for synchronous in (False, True)),
        ]
    graphs = {
        "64×64 lattice": partial(nx.grid_2d_graph, 64, 64, periodic=True),
        "4,000 spins of degree 12": partial(nx.random_regular_graph, 12, 4000, seed=0),
    }
    return [
        *(
            define_ising(*graph, count, seconds)
            for graph in graphs.items()
            for count in (1, 16, 256)
        ),
        *(define_recall(805, 1000, synchronous) for synchronous in (False, True)),
    ]
