"""The WW domain (Tubiana, Cocco and Monasson 2019): the correlations of model samples."""

from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np
import tyro

import ebm_jax as ebm
from experiments import common


@dataclass(frozen=True)
class Options(common.Options):
    alignment: Path = common.DATA_DIRECTORY / "protein-ww/WW_domain_MSA.fasta"
    fasta: Path = Path("runs/ww-samples.fasta")
    """The output file for the samples."""
    hidden: int = 100
    l2l1: float = 0.02
    rate: float = 3e-3
    epochs: int = 100
    samples: int = 10_000


def main(options: Options) -> None:
    init_key, fit_key, key = jax.random.split(jax.random.key(options.seed), 3)
    table = ebm.read(options.alignment)
    rows = table.rows
    weights = ebm.sequences.relatives(table.rows).weights
    num_hidden = 10 if options.quick else options.hidden
    num_epochs = 2 if options.quick else options.epochs
    num_samples = 1000 if options.quick else options.samples
    model = ebm.rbm.init(init_key, rows, num_hidden, hidden="double-relu", weights=weights)
    penalties = [ebm.penalties.L2L1(options.l2l1)]
    trainer = ebm.pcd(ebm.default_optimizer(options.rate, 0), penalties=penalties, zero_sum=True)
    run = ebm.fit(fit_key, trainer, model, rows, weights=weights, num_epochs=num_epochs)
    sampler_descriptions: list[str] = []
    samples = ebm.sample(key, run.model, num_samples, on_done=sampler_descriptions.append)
    ebm.write(
        options.output_directory / options.fasta.name if options.quick else options.fasta,
        samples,
        table.schema,
    )

    one_point = ebm.statistics.one_point(rows, weights), ebm.statistics.one_point(samples)
    two_point = [
        ebm.statistics.two_point(*x, site_widths=model.visible.site_widths)
        for x in [(rows, weights), (samples,)]
    ]
    resampled = rows[
        np.random.default_rng(options.seed).choice(
            len(rows), num_samples, p=weights / weights.sum()
        )
    ]
    results = {
        "sequences": len(rows),
        "effective_sequences": weights.sum(),
        "one_point_r": ebm.statistics.pearson(*one_point),
        "two_point_r": ebm.statistics.pearson(*two_point),
        "resampled_two_point_r": ebm.statistics.pearson(
            two_point[0], ebm.statistics.two_point(resampled, site_widths=model.visible.site_widths)
        ),
        "copies": int(ebm.statistics.copies(samples, rows).sum()),
        "sampler": sampler_descriptions[0],
        "updates": run.step,
        "training_seconds": run.seconds,
        "settings": {
            "hidden": num_hidden,
            "l2l1": options.l2l1,
            "rate": options.rate,
            "samples": num_samples,
        },
    }
    print(results)
    common.write_results("proteins", options, results)
    strengths = ebm.sequences.coupling_strengths(run.model, rows, weights=weights, gap=0)
    with common.open_figure("proteins", options, 3) as panels:
        ebm.plots.two_point(
            rows, samples, weights, site_widths=model.visible.site_widths, ax=panels[0]
        )
        ebm.plots.components(rows, samples, weights, ax=panels[1])
        ebm.plots.contacts(strengths, ax=panels[2])


if __name__ == "__main__":
    main(tyro.cli(Options))
