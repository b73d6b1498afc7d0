"""Artificial genomes (Yelmen et al. 2021), with default settings, against 500 held-out people."""

from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np
import tyro
from sklearn.cluster import KMeans

import ebm_jax as ebm
from experiments import common

_NUM_HELD_OUT_PEOPLE = 500
_NUM_CLUSTERS = 20


@dataclass(frozen=True)
class Options(common.SplitOptions):
    genomes: Path = common.DATA_DIRECTORY / "genomes/805_SNP_1000G_real.hapt.zip"
    hidden: int = 250
    updates: int = 40_000
    samples: int = 2000


def sample_mixture(rng: np.random.Generator, train: np.ndarray, num_samples: int) -> np.ndarray:
    """Sample from a mixture of independent alleles, with one component per k-means cluster."""
    clusters = KMeans(_NUM_CLUSTERS, n_init=3, random_state=0).fit(train)
    frequencies = clusters.cluster_centers_[rng.choice(clusters.labels_, num_samples)]
    return (rng.random(frequencies.shape) < frequencies).astype(np.float32)


def main(options: Options) -> None:
    init_key, fit_key, key = jax.random.split(jax.random.key(options.seed), 3)
    haplotypes = ebm.read(options.genomes, ignore=[1, 2]).rows[:]
    people = haplotypes.reshape(-1, 2, haplotypes.shape[1])[..., : 12 if options.quick else None]
    train, test = (
        np.concatenate(people[x]) for x in options.split_indices(len(people), _NUM_HELD_OUT_PEOPLE)
    )
    num_hidden = 8 if options.quick else options.hidden
    num_updates = 2000 if options.quick else options.updates

    trainer = ebm.ptt() if ebm.is_clustered(train) else ebm.pcd()
    sampler_descriptions = []
    model = ebm.rbm.init(init_key, train, num_hidden)
    run = ebm.fit(fit_key, trainer, model, train, num_epochs=100 * num_updates // len(train))
    rng = np.random.default_rng(options.seed)
    sample_sets = {
        "RBM": ebm.sample(
            key, run.model, options.samples, ladder=run.ladder, on_done=sampler_descriptions.append
        ),
        "20-cluster mixture": sample_mixture(rng, train, options.samples),
        "other real people": train[: options.samples],
    }
    statistics = ebm.statistics
    accuracies = {
        k: statistics.adversarial_accuracy(test, x[: len(test)]) for k, x in sample_sets.items()
    }
    results = {
        name: {
            "frequency_r": statistics.pearson(*map(statistics.one_point, (test, rows))),
            "covariance_r": statistics.pearson(*map(statistics.two_point, (test, rows))),
            "adversarial": accuracies[name]._asdict(),
        }
        for name, rows in sample_sets.items()
    }
    options.report_results(
        "artificial_genomes",
        {"sets": results, "sampler": sampler_descriptions[0], "training_seconds": run.seconds},
    )
    with common.open_figure("artificial_genomes", options, 3) as panels:
        ebm.plots.two_point(test, sample_sets["RBM"], ax=panels[0])
        ebm.plots.components(test, sample_sets["RBM"][: len(test)], ax=panels[1])
        ebm.plots.adversarial(accuracies, ax=panels[2])


if __name__ == "__main__":
    main(tyro.cli(Options))
