"""PTT against PCD at equal CPU time, on clustered data."""

import time
import zipfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np
import tyro
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA

import ebm_jax as ebm
from experiments import common


@dataclass(frozen=True)
class Options(common.Options):
    data: Literal["genomes", "zeros_and_ones"] = "zeros_and_ones"
    genomes: Path = common.DATA_DIRECTORY / "genomes/805_SNP_1000G_real.hapt.zip"
    """The 805 SNPs of the 1000 Genomes Project, as prepared by Yelmen et al. (2021)."""
    hidden: int = 200
    updates: int = 20_000
    """The number of PTT updates. PCD runs for the same CPU time."""
    samples: int = 500


def load_data(options: Options) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the training rows, the test rows and the number of clusters."""
    if options.data == "genomes":
        with (
            zipfile.ZipFile(options.genomes) as archive,
            archive.open(archive.namelist()[0]) as file,
        ):
            people = np.loadtxt(file, np.float32, usecols=range(2, 807)).reshape(-1, 2, 805)
        people = np.random.RandomState(0).permutation(people)  # two haplotypes each
        return people[500:].reshape(-1, 805), people[:500].reshape(-1, 805), 3
    digits = ebm.datasets.digits() if options.quick else ebm.datasets.mnist()
    return digits.train[digits.train_labels < 2], digits.test[digits.test_labels < 2], 2


def fit_timed(
    key: jax.Array, trainer: ebm.Trainer, model: Any, rows: Any, num_updates: float
) -> tuple[ebm.Run, float]:
    """Return the run, and its CPU time excluding compilation."""
    ebm.fit(key, trainer, model, rows, num_epochs=1)
    start = time.process_time()
    run = ebm.fit(
        key, trainer, model, rows, num_epochs=max(round(100 * num_updates / len(rows)), 1)
    )
    return run, time.process_time() - start


def evaluate_run(
    key: jax.Array, run: ebm.Run, test: np.ndarray, options: Options
) -> tuple[dict[str, Any], np.ndarray]:
    """Return the test likelihood and samples, from Gibbs sweeps if the default sampler fails."""
    score_key, key = jax.random.split(key)
    score = ebm.log_likelihood(
        score_key,
        run.model,
        test,
        ladder=run.ladder,
        method="annealing",
        **({"max_temperatures": 8000} | options.scoring_options),
    )
    descriptions = []
    sample = partial(ebm.sample, key, run.model, options.samples, on_done=descriptions.append)
    checks_passed = True
    try:
        samples = sample(ladder=run.ladder)
    except ebm.SamplingError:
        checks_passed = False
        samples = sample(num_sweeps=10_000)
    sampler = {"sampler": descriptions[0], "sampler_checks_passed": checks_passed}
    return common.summarize_likelihood(score) | sampler, samples


def main(options: Options) -> None:
    train, test, num_clusters = load_data(options)
    num_hidden = 12 if options.quick else options.hidden
    num_updates = 1000 if options.quick else options.updates
    init_key, fit_key, key = jax.random.split(jax.random.key(options.seed), 3)
    model = ebm.rbm.init(init_key, train, num_hidden)
    pcd = ebm.pcd()
    runs = {"ptt": fit_timed(fit_key, ebm.ptt(), model, train, num_updates)}
    pilot_run, seconds = fit_timed(fit_key, pcd, model, train, num_updates / 10)
    runs["pcd"] = fit_timed(fit_key, pcd, model, train, pilot_run.step * runs["ptt"][1] / seconds)

    clusters = KMeans(num_clusters, n_init=5, random_state=0).fit(train)

    def compute_cluster_fractions(rows: np.ndarray) -> list[float]:
        return (np.bincount(clusters.predict(rows), minlength=num_clusters) / len(rows)).tolist()

    results: dict[str, Any] = {
        "hidden": num_hidden,
        "default": "ptt" if ebm.is_clustered(train) else "pcd",
        "shares": compute_cluster_fractions(train),
    }
    samples_by_method = {}
    for name, (run, seconds) in runs.items():
        scores, samples_by_method[name] = evaluate_run(key, run, test, options)
        results[name] = scores | {
            "shares": compute_cluster_fractions(samples_by_method[name]),
            "updates": run.step,
            "processor_seconds": seconds,
        }
        print(name, results[name], flush=True)
    results["ptt"]["tracked_log_partition"] = float(
        runs["ptt"][0].state.estimator_state.reservoir.log_partition
    )

    project = PCA(2, random_state=0).fit(train).transform
    with common.open_figure(options.data, options, 2) as panels:
        for axes, (name, samples) in zip(panels, samples_by_method.items(), strict=True):
            axes.plot(*project(test).T, ".", color="lightgrey", label="test rows")
            axes.plot(*project(samples).T, ".", markersize=3, label="samples")
            axes.set(title=name.upper(), xlabel="first component", ylabel="second component")
        panels[0].legend(fontsize="small")
    common.write_results(options.data, options, results)


if __name__ == "__main__":
    main(tyro.cli(Options))
