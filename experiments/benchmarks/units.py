"""Gibbs sweeps with each unit type, through the pure `gibbs.run` under `jax.jit`."""

import jax
import jax.numpy as jnp

import ebm_jax as ebm
from experiments.benchmarks.peers import import_baselines
from experiments.benchmarks.problems import MEDIUM, TINY, Problem
from experiments.benchmarks.rbm import QUICK_NUM_CHAINS, format_chain_count
from experiments.benchmarks.timing import EBM_JAX, Benchmark, Case

# (visible, hidden)
_UNIT_TYPES = [
    ("bernoulli", "bernoulli"),
    ("spin", "spin"),
    ("gaussian", "bernoulli"),
    ("bernoulli", "relu"),
    ("bernoulli", "double-relu"),
    ("multinomial", "bernoulli"),
]


def _make_layer(unit_type: str, width: int) -> ebm.units.Units:
    """Return a layer with the parameters that `torch_baselines.SAMPLERS` assumes."""
    if unit_type == "multinomial":
        return ebm.units.Multinomial.create(width, count=100)
    units = ebm.rbm.layer(unit_type, width)
    return units.replace(kink=-jnp.ones(width)) if unit_type == "double-relu" else units


def define_sampling(
    problem: Problem, unit_types: tuple[str, str], num_chains: int, seconds: float
) -> Benchmark:
    def build_case() -> Case:
        weights = problem.sampling_parameters[0] / 2
        num_sweeps = problem.estimate_num_steps(2, num_chains, seconds, minimum=10)
        model = ebm.rbm.create(*map(_make_layer, unit_types, weights.shape), weights)

        @jax.jit
        def run_chains(key: jax.Array, model: ebm.Network) -> jax.Array:
            init_key, key = jax.random.split(key)
            visible = model.visible.sample(init_key, jnp.zeros((num_chains, problem.width)))
            return ebm.gibbs.run(key, model, model.state(visible), num_sweeps)[0]

        implementations = {
            EBM_JAX: lambda: lambda seed: run_chains(jax.random.key(seed), model),
            "PyTorch": lambda: import_baselines().make_sampling(
                unit_types, weights, num_chains, num_sweeps
            ),
        }
        flops = problem.count_flops(2, num_chains)
        return Case(implementations, problem.make_sampling_metric(model), num_sweeps, flops)

    name = f"Gibbs sweep, {problem}, {'–'.join(unit_types)}, {format_chain_count(num_chains)}"
    return Benchmark(name, build_case)


def list_benchmarks(seconds: float, quick: bool) -> list[Benchmark]:
    problem = TINY if quick else MEDIUM
    num_chains = QUICK_NUM_CHAINS if quick else 100
    return [define_sampling(problem, types, num_chains, seconds) for types in _UNIT_TYPES]
