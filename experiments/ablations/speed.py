"""The wall time of one `sweep` command against one `train` command per run, on the digits."""

import itertools
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import jax
import tyro

import ebm_jax as ebm
from experiments import common
from experiments.benchmarks.interfaces import CLI_COMMAND, run_command


def _time_command(directory: Path, *arguments: object) -> float:
    start = time.perf_counter()
    run_command(*CLI_COMMAND, *arguments, "--out", directory)
    return time.perf_counter() - start


def _compute_mean_score(run_directories: list[Path]) -> float:
    key = jax.random.key(0)
    test = ebm.datasets.digits().test
    scores = [ebm.log_likelihood(key, ebm.load(x), test).log_likelihood for x in run_directories]
    return sum(scores) / len(scores)


def main(options: common.Options) -> None:
    rates = ["0.01"] if options.quick else ["0.001", "0.003", "0.01", "0.03"]
    num_seeds = 1 if options.quick else 8
    num_epochs = 20
    arguments = "digits", "--hidden", 16, "--epochs", num_epochs
    with TemporaryDirectory() as name:
        directory = Path(name)
        grid = "--grid", f"learning-rate={','.join(rates)}", "--seeds", num_seeds
        sweep_seconds = _time_command(directory / "sweep", "sweep", *arguments, *grid)
        train_seconds = 0.0
        for rate, seed in itertools.product(rates, range(num_seeds)):
            settings = "--learning-rate", rate, "--seed", seed
            run_directory = directory / f"train-{rate}-{seed}"
            train_seconds += _time_command(run_directory, "train", *arguments, *settings)
        results = {
            "runs": len(rates) * num_seeds,
            "epochs": num_epochs,
            "sweep_seconds": sweep_seconds,
            "train_seconds": train_seconds,
            "ratio": train_seconds / sweep_seconds,
            "sweep_log_likelihood": _compute_mean_score(list(directory.glob("sweep/runs/*/"))),
            "train_log_likelihood": _compute_mean_score(list(directory.glob("train-*"))),
        }
    print(results)
    common.write_results("sweep_commands", options, results)


if __name__ == "__main__":
    main(tyro.cli(common.Options))
