"""PyTorch baselines for the features that no peer has, with manual gradients where faster."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from experiments.benchmarks.peers import make_torch_workload, to_tensor
from experiments.benchmarks.problems import Schedule
from experiments.benchmarks.timing import Workload

_SWEEPS_PER_GRAPH = 10


def sample_bernoulli(field: Tensor) -> Tensor:
    return (torch.rand_like(field) < field.sigmoid()).to(field.dtype)


def _sample_relu(field: Tensor) -> Tensor:
    mass = torch.special.ndtr(field)
    return field - torch.special.ndtri((1 - torch.rand_like(field)) * mass).clamp(max=field)


def _sample_double_relu(field: Tensor) -> Tensor:
    log_masses = [torch.special.log_ndtr(x - 1) + (x - 1) ** 2 / 2 for x in (field, -field)]
    sign = 2 * sample_bernoulli(log_masses[0] - log_masses[1]) - 1
    return sign * _sample_relu(sign * field - 1)


def _sample_multinomial(field: Tensor) -> Tensor:
    indices = torch.multinomial(field.softmax(-1), 100, replacement=True)
    ones = torch.ones_like(indices, dtype=field.dtype)
    return torch.zeros_like(field).scatter_add_(1, indices, ones)


# All biases are zero. The double ReLU has `kink=-1`, and the multinomial `count=100`.
SAMPLERS: dict[str, Callable[[Tensor], Tensor]] = {
    "bernoulli": sample_bernoulli,
    "spin": lambda field: 2 * sample_bernoulli(2 * field) - 1,
    "gaussian": lambda field: field + torch.randn_like(field),
    "relu": _sample_relu,
    "double-relu": _sample_double_relu,
    "multinomial": _sample_multinomial,
}


def make_sampling(
    unit_types: tuple[str, str], weights: np.ndarray, num_chains: int, num_sweeps: int
) -> Workload:
    matrix = to_tensor(weights)
    sample_visible, sample_hidden = map(SAMPLERS.get, unit_types)

    def run() -> Tensor:
        visible = sample_visible(matrix.new_zeros(num_chains, len(matrix)))
        for _ in range(num_sweeps):
            visible = sample_visible(sample_hidden(visible @ matrix) @ matrix.T)
        return visible

    return make_torch_workload(run)


def _capture_graph(function: Callable[[], None]) -> Callable[[], None]:
    """Return a function that replays `function`. The caller must keep its tensors alive."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        function()  # cuBLAS initializes on first use, which cannot be captured
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    # In the default mode, a CUDA call from one of JAX's threads can invalidate the capture.
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        function()
    return graph.replay


def make_graph_sampling(weights: np.ndarray, num_chains: int, num_sweeps: int) -> Workload:
    """Time Gibbs sweeps with bfloat16 products, in a CUDA graph or, on a CPU, eagerly."""
    matrix = to_tensor(weights).bfloat16()
    visible = matrix.new_zeros(num_chains, len(matrix))

    def sample_mask(field: Tensor) -> Tensor:
        probabilities = field.float().sigmoid_()  # bfloat16 uniforms would have only 8 bits
        return torch.rand_like(probabilities) < probabilities

    def run_sweeps(count: int = _SWEEPS_PER_GRAPH) -> None:
        for _ in range(count):
            visible.copy_(sample_mask(sample_mask(visible @ matrix).bfloat16() @ matrix.T))

    replay = _capture_graph(run_sweeps) if visible.is_cuda else run_sweeps
    num_replays, remainder = divmod(num_sweeps, _SWEEPS_PER_GRAPH)

    def run() -> Tensor:
        visible.zero_()
        for _ in range(num_replays):
            replay()
        run_sweeps(remainder)  # this closure also keeps `matrix` allocated for the graph
        return visible

    return make_torch_workload(run)


def make_descent(
    initial_parameters: Sequence[np.ndarray],
    compute_loss: Callable[..., Tensor],
    rows: np.ndarray,
    schedule: Schedule,
    optimizer_name: str,
    learning_rate: float,
) -> Workload:
    """Minimize `compute_loss(batch, *parameters)` with autograd and a fused optimizer."""
    data = to_tensor(rows)

    def run() -> list[Tensor]:
        parameters = [to_tensor(x).requires_grad_() for x in initial_parameters]
        optimizer = getattr(torch.optim, optimizer_name)(parameters, learning_rate, fused=True)
        for _ in range(schedule.num_epochs):
            for indices in torch.randperm(len(data)).split(schedule.batch_size):
                optimizer.zero_grad()
                compute_loss(data[indices], *parameters).backward()
                optimizer.step()
        return parameters

    return make_torch_workload(run, needs_autograd=True)


def _split_batches(rows: np.ndarray, schedule: Schedule) -> tuple[Tensor, ...]:
    return to_tensor(rows).split(schedule.batch_size) * schedule.num_epochs


def _add_statistics(
    weights: Tensor, biases: dict[int, Tensor], states: Sequence[Tensor], step_size: float
) -> None:
    """Add `states[0].T @ states[1]` to `weights` and `states[i].sum(0)` to `biases[i]`, scaled."""
    weights.addmm_(states[0].T, states[1], alpha=step_size)
    for index, bias in biases.items():
        bias.add_(states[index].sum(0), alpha=step_size)


def _step_tempering(replicas: Tensor, parameters: Sequence[Tensor], parity: int) -> Tensor:
    """Sweep `replicas`, of shape `(temperatures, chains, units)`, then swap alternate pairs."""
    weights, visible_bias, hidden_bias = parameters
    betas = torch.linspace(0, 1, len(replicas), device=replicas.device)[:, None, None]
    hidden = sample_bernoulli(betas * (replicas @ weights + hidden_bias))
    replicas = sample_bernoulli(betas * (hidden @ weights.T + visible_bias))
    field = replicas @ weights + hidden_bias
    bias_term = replicas @ visible_bias

    def compute_log_mass(state_index: Tensor, beta_index: Tensor) -> Tensor:
        hidden_term = functional.softplus(betas[beta_index] * field[state_index]).sum(2)
        return betas[beta_index, 0] * bias_term[state_index] + hidden_term

    lower = torch.arange(parity, len(replicas) - 1, 2)
    upper = lower + 1
    log_ratio = (
        compute_log_mass(lower, upper)
        + compute_log_mass(upper, lower)
        - compute_log_mass(lower, lower)
        - compute_log_mass(upper, upper)
    )
    is_swapped = (torch.rand_like(log_ratio) < log_ratio.exp())[..., None]
    lower_states = replicas[lower]
    upper_states = replicas[upper]
    replicas[lower] = upper_states.where(is_swapped, lower_states)
    replicas[upper] = lower_states.where(is_swapped, upper_states)
    return replicas


def make_tempering(
    arrays: Sequence[np.ndarray], num_replicas: int, num_chains: int, num_sweeps: int
) -> Workload:
    parameters = list(map(to_tensor, arrays))
    weights = parameters[0]

    def run() -> Tensor:
        replicas = sample_bernoulli(weights.new_zeros(num_replicas, num_chains, len(weights)))
        for sweep in range(num_sweeps):
            replicas = _step_tempering(replicas, parameters, sweep % 2)
        return replicas[-1]

    return make_torch_workload(run)


def make_tempered_training(
    initial_parameters: Sequence[np.ndarray],
    rows: np.ndarray,
    schedule: Schedule,
    num_replicas: int,
    learning_rate: float,
) -> Workload:
    batches = _split_batches(rows, schedule)
    step_size = learning_rate / schedule.batch_size

    def run() -> list[Tensor]:
        weights, *biases = parameters = list(map(to_tensor, initial_parameters))
        shape = num_replicas, schedule.batch_size, len(weights)
        replicas = sample_bernoulli(weights.new_zeros(shape))
        for update, batch in enumerate(batches):
            replicas = _step_tempering(replicas, parameters, update % 2)
            phases = [(x, biases[1].addmm(x, weights).sigmoid_()) for x in (batch, replicas[-1])]
            for states, step in zip(phases, (step_size, -step_size), strict=True):
                _add_statistics(weights, dict(enumerate(biases)), states, step)
        return parameters

    return make_torch_workload(run)


def enumerate_states(num_units: int) -> Tensor:
    return to_tensor(np.arange(2**num_units)[:, None] >> np.arange(num_units) & 1)


def make_exact_loss(num_hidden: int) -> Callable[..., Tensor]:
    states = enumerate_states(num_hidden)

    def compute_loss(
        batch: Tensor, weights: Tensor, visible_bias: Tensor, hidden_bias: Tensor
    ) -> Tensor:
        visible_field = visible_bias.addmm(states, weights.T)
        hidden_field = hidden_bias.addmm(batch, weights)
        state_log_masses = states @ hidden_bias + functional.softplus(visible_field).sum(1)
        batch_log_masses = batch @ visible_bias + functional.softplus(hidden_field).sum(1)
        return state_log_masses.logsumexp(0) - batch_log_masses.mean()

    return compute_loss


def _compute_cross_entropy(logits: Tensor, batch: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits, batch, reduction="sum") / len(batch)


def compute_mple_loss(batch: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    upper = weights.triu(1)
    return _compute_cross_entropy(bias.addmm(batch, upper + upper.T), batch)


def make_autoencoder_loss(mixed_precision: bool, is_compiled: bool) -> Callable[..., Tensor]:
    """Sigmoid layers with a linear code. The parameters are kernel, bias, …, output bias."""

    def compute_loss(batch: Tensor, *parameters: Tensor) -> Tensor:
        x = batch
        depth = len(parameters) // 2
        with torch.autocast(batch.device.type, torch.bfloat16, enabled=mixed_precision):
            for layer in range(depth):
                x = parameters[2 * layer + 1].addmm(x, parameters[2 * layer])
                x = x if layer + 1 in (depth // 2, depth) else x.sigmoid()
        return _compute_cross_entropy(x.float() + parameters[-1], batch)

    return torch.compile(compute_loss, dynamic=False) if is_compiled else compute_loss


def make_pseudo_likelihood(
    weights: np.ndarray, codes: np.ndarray, num_categories: int | None
) -> Workload:
    """Score one row at a time, which fits in the CPU cache. All biases are zero."""
    matrix = to_tensor(weights)
    sites = torch.arange(codes.shape[1])

    def score_row(row: Tensor) -> Tensor:
        if num_categories is None:
            field = row @ matrix
            flipped = functional.softplus(field.addcmul(1 - 2 * row[:, None], matrix)).sum(1)
            return functional.logsigmoid(functional.softplus(field).sum() - flipped).sum()
        site_weights = matrix.view(len(row), num_categories, -1)
        site_fields = site_weights[sites, row.long()]
        cavity_fields = site_fields.sum(0) - site_fields
        logits = functional.softplus(cavity_fields[:, None] + site_weights).sum(2)
        return logits.log_softmax(1)[sites, row.long()].sum()

    return make_torch_workload(lambda: torch.stack([score_row(row) for row in to_tensor(codes)]))


def make_recall(weights: np.ndarray, cues: np.ndarray, synchronous: bool) -> Workload:
    matrix = to_tensor(weights)

    def update_spins(field: Tensor, spins: Tensor) -> Tensor:
        return torch.where(field == 0, spins, field.sign())

    def run() -> Tensor:
        spins = to_tensor(cues.T.copy())
        recent_states = []
        for _ in range(100):
            recent_states = [spins.clone(), *recent_states[:1]]
            if synchronous:
                spins = update_spins(matrix @ spins, spins)
            else:
                for site in torch.randperm(len(spins)).tolist():
                    spins[site] = update_spins(matrix[site] @ spins, spins[site])
            if any(map(spins.equal, recent_states)):  # a fixed point or a 2-cycle
                break
        return spins.T

    return make_torch_workload(run)


def _make_biases(matrices: Sequence[Tensor]) -> list[Tensor]:
    sizes = len(matrices[0]), *(x.shape[1] for x in matrices)
    return [matrices[0].new_zeros(size) for size in sizes]


def make_up_down(
    initial_weights: Sequence[np.ndarray],
    rows: np.ndarray,
    schedule: Schedule,
    num_sweeps: int,
    learning_rate: float,
) -> Workload:
    """The workload returns the bottom layer's recognition, then generative, weights and bias."""
    batches = _split_batches(rows, schedule)
    step_size = learning_rate / schedule.batch_size

    def run() -> Any:
        *up, top = map(to_tensor, initial_weights)
        down = [x.clone() for x in up]
        up_biases = _make_biases(up)[1:]
        down_biases = _make_biases(up)[:-1]
        top_biases = dict(enumerate(_make_biases([top])))
        for batch in batches:
            wake = [batch]
            for weights, bias in zip(up, up_biases, strict=True):
                wake.append(sample_bernoulli(bias.addmm(wake[-1], weights)))
            field = wake_field = top_biases[1].addmm(wake[-1], top)
            for _ in range(num_sweeps):
                sleep = [sample_bernoulli(top_biases[0].addmm(sample_bernoulli(field), top.T))]
                field = top_biases[1].addmm(sleep[0], top)
            for weights, bias in zip(down[::-1], down_biases[::-1], strict=True):
                sleep.insert(0, sample_bernoulli(bias.addmm(sleep[0], weights.T)))
            for i in range(len(up)):
                residual = wake[i] - down_biases[i].addmm(wake[i + 1], down[i].T).sigmoid_()
                _add_statistics(down[i], {0: down_biases[i]}, (residual, wake[i + 1]), step_size)
                residual = sleep[i + 1] - up_biases[i].addmm(sleep[i], up[i]).sigmoid_()
                _add_statistics(up[i], {1: up_biases[i]}, (sleep[i], residual), step_size)
            _add_statistics(top, top_biases, (wake[-1], wake_field.sigmoid_()), step_size)
            _add_statistics(top, top_biases, (sleep[-1], field.sigmoid_()), -step_size)
        return up[0], up_biases[0], down[0], down_biases[0]

    return make_torch_workload(run)


def make_dbm_training(
    initial_weights: Sequence[np.ndarray],
    rows: np.ndarray,
    schedule: Schedule,
    num_gibbs_sweeps: int,
    num_mean_field_sweeps: int,
    learning_rate: float,
) -> Workload:
    """Time PCD with two hidden layers. The workload returns the bottom RBM's parameters."""
    batches = _split_batches(rows, schedule)
    step_size = learning_rate / schedule.batch_size

    def run() -> Any:
        lower, upper = map(to_tensor, initial_weights)
        visible_bias, middle_bias, top_bias = _make_biases([lower, upper])
        middle = sample_bernoulli(batches[0] @ lower)
        for batch in batches:
            data_field = middle_bias.addmm(batch, lower)
            top = top_bias.addmm((2 * data_field - middle_bias).sigmoid_(), upper).sigmoid_()
            for _ in range(num_mean_field_sweeps):
                top = top_bias.addmm(data_field.addmm(top, upper.T).sigmoid_(), upper).sigmoid_()
            positive = batch, data_field.addmm(top, upper.T).sigmoid_(), top
            for _ in range(num_gibbs_sweeps):
                visible = sample_bernoulli(visible_bias.addmm(middle, lower.T))
                top = sample_bernoulli(top_bias.addmm(middle, upper))
                field = middle_bias.addmm(visible, lower).addmm_(top, upper.T)
                middle = sample_bernoulli(field)
            negative = visible, field.sigmoid_(), top
            for states, step in ((positive, step_size), (negative, -step_size)):
                _add_statistics(lower, {0: visible_bias, 1: middle_bias}, states[:2], step)
                _add_statistics(upper, {1: top_bias}, states[1:], step)
        return lower, visible_bias, middle_bias

    return make_torch_workload(run)
