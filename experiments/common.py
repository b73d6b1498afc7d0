"""Options, data and output files that the experiments share."""

import json
import os
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import ebm_jax as ebm

RESULTS_DIRECTORY = Path(__file__).parent / "results"
DATA_DIRECTORY = Path(os.environ.get("EBM_JAX_DATA", "data"))


@dataclass(frozen=True)
class Options:
    quick: bool = False
    """Run a reduced problem, as the tests do."""
    seed: int = 0
    out: Path | None = None
    """The output directory. The default is experiments/results, or runs/quick with --quick."""

    @property
    def output_directory(self) -> Path:
        return self.out or (Path("runs/quick") if self.quick else RESULTS_DIRECTORY)

    @property
    def scoring_options(self) -> dict[str, int]:
        """Keyword arguments of `ebm.log_likelihood`."""
        return {"max_temperatures": 50, "num_reverse_rows": 8} if self.quick else {}


@dataclass(frozen=True)
class SplitOptions(Options):
    validate: bool = False
    """Score a validation split in place of the test split, to tune hyperparameters."""

    @property
    def output_directory(self) -> Path:
        return self.out or (Path("runs/validation") if self.validate else super().output_directory)

    @property
    def settings(self) -> dict[str, Any]:
        return {k: x for k, x in asdict(self).items() if k != "out" and not isinstance(x, Path)}

    def split_indices(self, num_items: int, num_held_out: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the training and evaluation indices, which do not depend on `seed`."""
        indices = np.random.RandomState(0).permutation(num_items)
        if self.validate:
            indices = indices[:-num_held_out]
        return indices[:-num_held_out], indices[-num_held_out:]

    def report_results(self, name: str, results: dict[str, Any]) -> None:
        print(results)
        write_results(name, self, results | {"settings": self.settings})


def load_mnist(options: Options, validate: bool = False) -> ebm.datasets.Dataset:
    """Load MNIST. With `options.quick` or `validate`, both splits are training images."""
    mnist = ebm.datasets.mnist()
    if not (validate or options.quick):
        return mnist
    indices = np.random.RandomState(0).permutation(len(mnist.train))
    train, test = (indices[:2000], indices[-500:]) if options.quick else np.split(indices, [50_000])
    return ebm.datasets.Dataset(
        mnist.train[train], mnist.train[test], mnist.train_labels[train], mnist.train_labels[test]
    )


def describe_hardware() -> str:
    device = jax.devices()[0]
    if device.platform != "cpu":
        return device.device_kind
    cpu_info = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.*)", cpu_info.read_text()) if cpu_info.exists() else None
    return f"{os.cpu_count()} cores of {match[1] if match else platform.processor()}"


def summarize_likelihood(score: ebm.Likelihood) -> dict[str, Any]:
    assert score.forward is not None
    assert score.reverse is not None
    return {
        "log_likelihood": score.log_likelihood,
        "log_partition": score.log_partition,
        "ais": score.forward._asdict(),
        "raise": score.reverse._asdict(),
        "converged": score.converged,
        "num_temperatures": score.num_temperatures,
    }


def write_results(name: str, options: Options, results: dict[str, Any]) -> None:
    """Write `results`, rounded to six digits, and the run's metadata to `name`.json."""
    metadata = {
        "seed": options.seed,
        "quick": options.quick,
        "hardware": describe_hardware(),
        "versions": {"ebm_jax": ebm.__version__, "jax": jax.__version__},
    }
    rounded = json.loads(
        json.dumps(results, default=float), parse_float=lambda text: float(f"{float(text):.6g}")
    )
    options.output_directory.mkdir(parents=True, exist_ok=True)
    path = options.output_directory / f"{name}.json"
    path.write_text(json.dumps(rounded | metadata, indent=2) + "\n")
    print(f"Wrote {path}")


@contextmanager
def open_figure(
    name: str, options: Options, num_panels: int = 1, width: float = 4.2
) -> Iterator[list[Axes]]:
    """Yield a row of `num_panels` axes, and save the figure as `name`.png on exit."""
    figure = Figure(figsize=(width * num_panels, 3.4), layout="constrained")
    yield list(figure.subplots(1, num_panels, squeeze=False)[0])
    options.output_directory.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.output_directory / f"{name}.png", dpi=90)
