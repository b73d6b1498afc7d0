"""Each peer's fastest documented way to sample, train or anneal an RBM, in float32.

Training workloads return the parameters, and sampling workloads the visible states. A peer is
imported only when its workload is built.
"""

from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

import jax
import numpy as np

from experiments.benchmarks.problems import Parameters, Problem, Schedule
from experiments.benchmarks.timing import Workload


def import_baselines() -> ModuleType:
    """Import `torch_baselines`, and with it PyTorch."""
    return import_module("experiments.benchmarks.torch_baselines")


def to_tensor(array: Any) -> Any:
    """Copy `array` to a float32 tensor, on the GPU if JAX uses one."""
    import torch

    device = "cuda" if jax.default_backend() == "gpu" else "cpu"
    return torch.tensor(np.asarray(array), dtype=torch.float32, device=device)


def make_torch_workload(function: Callable[[], Any], needs_autograd: bool = False) -> Workload:
    """Wrap `function` to seed PyTorch first, and to copy its result to the host."""
    import torch

    def run(seed: int) -> Any:
        torch.manual_seed(seed)
        with torch.set_grad_enabled(needs_autograd):
            return jax.tree.map(
                lambda x: x.detach().float().cpu().numpy() if torch.is_tensor(x) else x, function()
            )

    return run


def make_fitted_estimator(estimator_class: type, parameters: Parameters, seed: int) -> Any:
    """Return a `BernoulliRBM` with `parameters`, in the memory layout of scikit-learn's `fit`."""
    estimator = estimator_class(len(parameters[2]), random_state=seed)
    weights, estimator.intercept_visible_, estimator.intercept_hidden_ = parameters
    estimator.components_ = weights.T
    return estimator


def make_estimator_sampling(
    estimator_class: type, problem: Problem, num_chains: int, num_sweeps: int
) -> Workload:
    parameters = problem.sampling_parameters
    initial_visible = problem.make_rows(num_chains)

    def run(seed: int) -> np.ndarray:
        estimator = make_fitted_estimator(estimator_class, parameters, seed)
        visible = initial_visible
        for _ in range(num_sweeps):
            visible = estimator.gibbs(visible).astype(np.float32)
        return visible

    return run


def make_estimator_training(
    estimator_class: type, problem: Problem, schedule: Schedule
) -> Workload:
    """Time `BernoulliRBM.fit`, which is PCD-1."""
    rows = problem.make_rows(schedule.num_rows)

    def run(seed: int) -> Parameters:
        estimator = estimator_class(
            problem.num_hidden,
            learning_rate=problem.learning_rate,
            n_iter=schedule.num_epochs,
            batch_size=schedule.batch_size,
            random_state=seed,
        ).fit(rows)
        return estimator.components_.T, estimator.intercept_visible_, estimator.intercept_hidden_

    return run


def make_rbms_model(problem: Problem, parameters: Parameters) -> Any:
    from rbms.bernoulli_bernoulli.classes import BBRBM
    from rbms.potts_bernoulli.classes import PBRBM

    weights, visible_bias, hidden_bias = map(to_tensor, parameters)
    if problem.num_categories is None:
        return BBRBM(weights, visible_bias, hidden_bias)
    shape = problem.num_sites, problem.num_categories
    return PBRBM(weights.view(*shape, -1), visible_bias.view(shape), hidden_bias)


def make_rbms_sampling(problem: Problem, num_chains: int, num_sweeps: int) -> Workload:
    model = make_rbms_model(problem, problem.sampling_parameters)
    chains = model.init_chains(num_chains, start_v=to_tensor(problem.make_codes(num_chains)))
    return make_torch_workload(
        lambda: model.sample_state(chains=chains, n_steps=num_sweeps)["visible"]
    )


def make_rbms_tempering(
    problem: Problem, num_replicas: int, num_chains: int, num_sweeps: int
) -> Workload:
    import torch
    from rbms.sampling.pt import swap_configurations

    model = make_rbms_model(problem, problem.sampling_parameters)
    betas = torch.linspace(0, 1, num_replicas)

    def run() -> Any:
        replicas = [model.init_chains(num_chains) for _ in betas]
        for _ in range(num_sweeps):
            replicas = [
                model.sample_state(chains=chains, n_steps=1, beta=beta)
                for chains, beta in zip(replicas, betas.tolist(), strict=True)
            ]
            replicas = swap_configurations(replicas, model, betas)[0]
        return replicas[-1]["visible"]

    return make_torch_workload(run)


def make_rbms_training(
    problem: Problem,
    schedule: Schedule,
    method: str = "pcd",
    num_sweeps: int = 1,
    centered_adam: bool = False,
) -> Workload:
    """Time a minimal loop over rbms's functions. `method` is "cd" or "pcd"."""
    import torch

    initial_parameters = problem.initial_parameters
    batch_size = schedule.batch_size
    batches = to_tensor(problem.make_codes(schedule.num_rows)).split(batch_size)
    optimizer_class = torch.optim.Adam if centered_adam else torch.optim.SGD
    learning_rate = 1e-3 if centered_adam else problem.learning_rate

    def run() -> Any:
        model = make_rbms_model(problem, initial_parameters)
        model.init_grad()
        optimizer = optimizer_class(model.parameters(), learning_rate, maximize=True, fused=True)
        chains = model.init_chains(batch_size, start_v=batches[0])
        for batch in batches * schedule.num_epochs:
            positive = model.init_chains(batch_size, start_v=batch)
            chains = dict(positive) if method == "cd" else chains
            for _ in range(num_sweeps):  # `sample_state` would first resample the hidden units
                chains = model.sample_hiddens(model.sample_visibles(chains))
            model.compute_gradient(data=positive, chains=chains, centered=centered_adam)
            optimizer.step()
        return tuple(model.parameters())

    return make_torch_workload(run)


def make_rbms_annealing(problem: Problem, num_chains: int, num_temperatures: int) -> Workload:
    from rbms.partition_function.ais import compute_partition_function_ais

    model = make_rbms_model(problem, problem.sampling_parameters)
    return make_torch_workload(
        lambda: compute_partition_function_ais(num_chains, num_temperatures, model)
    )


def _make_torch_dataset(problem: Problem, num_rows: int) -> Any:
    import torch

    rows = to_tensor(problem.make_rows(num_rows))
    return torch.utils.data.TensorDataset(rows, torch.zeros(num_rows))


def make_learnergy_training(problem: Problem, schedule: Schedule, num_sweeps: int) -> Workload:
    """Time `RBM.fit`, which is CD and also computes each batch's error and pseudo-likelihood."""
    from learnergy.models.bernoulli import RBM

    dataset = _make_torch_dataset(problem, schedule.num_rows)
    weights = to_tensor(problem.initial_parameters[0])

    def run() -> Any:
        model = RBM(*weights.shape, steps=num_sweeps, learning_rate=problem.learning_rate)
        model.W.data.copy_(weights)
        model.fit(dataset, batch_size=schedule.batch_size, epochs=schedule.num_epochs)
        return model.W, model.a, model.b

    return make_torch_workload(run, needs_autograd=True)


def make_learnergy_greedy(problems: list[Problem], schedule: Schedule) -> Workload:
    """Time layer-wise CD-1. The workload returns the parameters of the bottom RBM."""
    from learnergy.models.deep import DBN

    bottom = problems[0]
    depth = len(problems)
    dataset = _make_torch_dataset(bottom, schedule.num_rows)
    initial_weights = [to_tensor(x.initial_parameters[0]) for x in problems]
    settings = {
        "model": "bernoulli",
        "learning_rate": bottom.learning_rate,
        "momentum": 0,
        "decay": 0,
        "steps": 1,
        "temperature": 1,
    }
    layer_settings = {name: (value,) * depth for name, value in settings.items()}
    hidden_sizes = tuple(x.num_hidden for x in problems)

    def run() -> Any:
        dbn = DBN(n_visible=bottom.width, n_hidden=hidden_sizes, **layer_settings)
        for rbm, weights in zip(dbn.models, initial_weights, strict=True):
            rbm.W.data.copy_(weights)
        dbn.fit(dataset, batch_size=schedule.batch_size, epochs=(schedule.num_epochs,) * depth)
        return dbn.models[0].W, dbn.models[0].a, dbn.models[0].b

    return make_torch_workload(run, needs_autograd=True)
