"""Options and helpers that the ablations share."""

from dataclasses import dataclass
from typing import Any

import optax

import ebm_jax as ebm
from experiments import common


@dataclass(frozen=True)
class Options(common.Options):
    seeds: int = 5
    """The number of consecutive seeds, starting at --seed."""

    @property
    def seed_range(self) -> range:
        return range(self.seed, self.seed + (2 if self.quick else self.seeds))


def make_named_trainer(
    name: str, optimizer: optax.GradientTransformation, **options: Any
) -> ebm.Trainer:
    """`name` is CD-k or PCD-k with k sweeps, PT-k with k replicas, or exact."""
    method, _, suffix = name.partition("-")
    size_options = {"num_rungs" if method == "PT" else "num_sweeps": int(suffix)} if suffix else {}
    return getattr(ebm, method.lower())(optimizer, **size_options, **options)


def summarize_metrics(results: ebm.Results, *metrics: str) -> list[dict[str, Any]]:
    """Print and return the rows of `results.summary()`, with only `metrics`."""
    excluded = {*results.metrics, "seconds"} - {*metrics}
    rows = [
        {name: x for name, x in row.items() if name.removesuffix("_ci") not in excluded}
        for row in results.summary()
    ]
    print(*rows, sep="\n")
    return rows
