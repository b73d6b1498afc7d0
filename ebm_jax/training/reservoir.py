"""Weighted samples that are annealed from one training checkpoint to the next.

Training raises the energy of exactly the samples that it sees, so their weights come to
underestimate each mode by a different amount. There are therefore two populations: one supplies
swap proposals to the chains, and a reference, which training never sees, corrects its weights.
"""

import math
from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from ebm_jax import network, noise
from ebm_jax.base import Kernel, State
from ebm_jax.evaluation.annealing import anneal, resample_systematic
from ebm_jax.network import Network
from ebm_jax.network.products import matmul_float32
from ebm_jax.sampling.paths import Path, blend, zero_couplings
from ebm_jax.trees import filter_learned, map_learned

_REFERENCE_STEPS = 30
_PROPOSAL_STEPS = 15
SWEEPS_PER_CHECKPOINT = _REFERENCE_STEPS + _PROPOSAL_STEPS
_NUM_CLUSTERS = 8
_REWEIGHTING_RATE = 0.3
_MAX_CHECKPOINTS = 24
_LOG_TIME_OFFSET = 5
_MIN_BETA_STEP = 1e-3


class Population(struct.PyTreeNode):
    states: State
    log_weights: Array  # normalized


class Reservoir(struct.PyTreeNode):
    model: Network  # the latest checkpoint
    proposal_population: Population
    free_energies: Array  # of the proposal population
    reference_population: Population
    log_partition: Array
    checkpoints: Network  # learned parameters, stacked in slots
    checkpoint_numbers: Array  # per slot, counted from 1; 0 marks an empty slot

    stored_names: ClassVar = {
        "proposal_population": "offered",
        "reference_population": "witness",
        "checkpoints": "kept",
        "checkpoint_numbers": "numbers",
    }


def init(key: Array, kernel: Kernel, model: Network, size: int) -> Reservoir:
    """Sample the uncoupled model exactly, and anneal to `model` in steps of about one nat."""
    key, *start_keys = jax.random.split(key, 3)
    path = Path(model.layers, model)
    base = zero_couplings(model)
    zeros = jnp.zeros(size)
    proposals, reference = (
        Population(path.sample_base(x, size), zeros - math.log(size)) for x in start_keys
    )
    slots = jax.tree.map(lambda x: jnp.zeros((_MAX_CHECKPOINTS, *x.shape)), filter_learned(model))
    log_z = path.compute_base_log_partition()
    numbers = jnp.zeros(_MAX_CHECKPOINTS, int)
    start = Reservoir(base, proposals, zeros, reference, log_z, slots, numbers)
    get_model = partial(blend, base, model)

    def increase_beta(carry: tuple[Array, Reservoir]) -> tuple[Array, Reservoir]:
        beta, reservoir = carry
        _, derivative = jax.jvp(
            lambda x: get_model(x).compute_free_energy(reservoir.reference_population.states),
            (beta,),
            (jnp.ones_like(beta),),
        )
        beta = jnp.minimum(beta + jnp.maximum(1 / derivative.std(), _MIN_BETA_STEP), 1)
        step_key = jax.random.fold_in(key, reservoir.checkpoint_numbers.max())
        return beta, add_checkpoint(step_key, kernel, reservoir, get_model(beta))

    return jax.lax.while_loop(lambda carry: carry[0] < 1, increase_beta, (jnp.zeros(()), start))[1]


def _resample(key: Array, population: Population, count: int) -> Array:
    return resample_systematic(jax.random.uniform(key), jnp.exp(population.log_weights), count)


def _anneal_population(
    key: Array, kernel: Kernel, get_model: Any, population: Population, num_steps: int
) -> tuple[Population, Array]:
    """Return the population at `get_model(1)`, and the change in log Z."""
    resample_key, key = jax.random.split(key)
    size = len(population.log_weights)
    # Resampling adds noise to the weights of the modes, so it waits until the ESS has halved.
    is_degenerate = jnp.exp(2 * population.log_weights).sum() * size > 2
    indices = jnp.where(is_degenerate, _resample(resample_key, population, size), jnp.arange(size))
    position = jax.tree.map(lambda x: x[indices], population.states)
    chains = kernel.init(jax.random.fold_in(resample_key, 1), get_model(0.0), position)
    chains, increments = anneal(key, kernel, get_model, chains, jnp.linspace(0, 1, num_steps + 1))
    log_weights = jnp.where(is_degenerate, -math.log(size), population.log_weights) + increments
    log_ratio = jax.nn.logsumexp(log_weights)
    return Population(chains.position, log_weights - log_ratio), log_ratio


def _reweight(key: Array, model: Network, proposals: Any, reference: Any) -> Population:
    """Move the weight of each k-means cluster in `proposals` towards that in `reference`."""
    size = len(proposals.log_weights)
    rows = model.visible.standardize(jnp.concatenate([proposals.states[0], reference.states[0]]))

    def assign_clusters(centers: Array) -> Array:
        similarity = matmul_float32(rows, centers.T) - jnp.square(centers).sum(1) / 2
        return jax.nn.one_hot(similarity.argmax(1), _NUM_CLUSTERS)

    def update_centers(_: Array, centers: Array) -> Array:
        members = assign_clusters(centers)
        return matmul_float32(members.T, rows) / jnp.maximum(members.sum(0), 1)[:, None]

    centers = jax.random.choice(key, rows, (_NUM_CLUSTERS,))
    members = assign_clusters(jax.lax.fori_loop(0, 3, update_centers, centers))
    current = matmul_float32(jnp.exp(proposals.log_weights), members[:size]) + 1 / size
    target = matmul_float32(jnp.exp(reference.log_weights), members[size:]) + 1 / size
    correction = _REWEIGHTING_RATE * matmul_float32(members[:size], jnp.log(target / current))
    return proposals.replace(log_weights=jax.nn.log_softmax(proposals.log_weights + correction))


def add_checkpoint(key: Array, kernel: Kernel, old: Reservoir, model: Network) -> Reservoir:
    """Anneal both populations to `model`, and store it."""
    reference_key, proposal_key, cluster_key = jax.random.split(key, 3)
    get_model = partial(blend, old.model, model)
    reference, log_ratio = _anneal_population(
        reference_key, kernel, get_model, old.reference_population, _REFERENCE_STEPS
    )
    proposals, _ = _anneal_population(
        proposal_key, kernel, get_model, old.proposal_population, _PROPOSAL_STEPS
    )
    # Fill an empty slot, or else thin evenly in log time, because modes separate early in training.
    numbers = old.checkpoint_numbers
    order = jnp.argsort(numbers)
    times = jnp.log(jnp.append(numbers[order], numbers.max() + 1) + _LOG_TIME_OFFSET)
    slot = order[jnp.where(numbers.min() == 0, 0, 1 + jnp.argmin(times[2:] - times[:-2]))]
    return Reservoir(
        model=model,
        proposal_population=_reweight(cluster_key, model, proposals, reference),
        free_energies=model.compute_free_energy(proposals.states),
        reference_population=reference,
        log_partition=old.log_partition + log_ratio,
        checkpoints=jax.tree.map(
            lambda slots, x: slots.at[slot].set(x), old.checkpoints, filter_learned(model)
        ),
        checkpoint_numbers=numbers.at[slot].set(numbers.max() + 1),
    )


def swap(key: Array, reservoir: Reservoir, model: Network, position: State) -> tuple[State, Array]:
    """Propose a reservoir sample to each chain. Return the chains and the acceptance rate."""
    order_key, resample_key, key = jax.random.split(key, 3)
    (count,) = network.get_batch_shape(position)
    population = reservoir.proposal_population
    indices = jax.random.permutation(order_key, _resample(resample_key, population, count))
    proposals = jax.tree.map(lambda x: x[indices], population.states)
    proposed = reservoir.free_energies[indices] - model.compute_free_energy(proposals)
    current = reservoir.model.compute_free_energy(position) - model.compute_free_energy(position)
    acceptance = jnp.exp(jnp.minimum(proposed - current, 0))
    is_accepted = noise.uniform(key, acceptance.shape) < acceptance
    position = jax.tree.map(partial(jnp.where, is_accepted[:, None]), proposals, position)
    return position, acceptance.mean()


def get_checkpoints(reservoir: Reservoir) -> list[Network]:
    """Return the stored checkpoints, oldest first. This runs on the host."""
    numbers = reservoir.checkpoint_numbers
    return [
        map_learned(lambda _, x, slot=slot: x[slot], reservoir.model, reservoir.checkpoints)
        for slot in jnp.argsort(numbers).tolist()
        if numbers[slot]
    ]
