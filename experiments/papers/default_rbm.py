"""A 500-unit RBM on MNIST with every setting at its default. Published CD25(500): −86.34."""

import time

import jax
import tyro

import ebm_jax as ebm
from experiments import common


def main(options: common.Options) -> None:
    init_key, fit_key, score_key, sample_key = jax.random.split(jax.random.key(options.seed), 4)
    mnist = common.load_mnist(options)
    start = time.perf_counter()
    model = ebm.rbm.init(init_key, mnist.train, num_hidden=50 if options.quick else 500)
    num_epochs = 20 if options.quick else None
    progress_bar = ebm.ProgressBar()
    run = ebm.fit(
        fit_key, ebm.pcd(), model, mnist.train, num_epochs=num_epochs, callbacks=[progress_bar]
    )
    results = {"training_seconds": time.perf_counter() - start, "updates": run.step}

    score = ebm.log_likelihood(score_key, run.model, mnist.test, **options.scoring_options)
    print(f"test log-likelihood {score}, after {results['training_seconds']:.0f} s of training")
    common.write_results("default_rbm", options, common.summarize_likelihood(score) | results)
    samples = ebm.sample(sample_key, run.model, 64, num_sweeps=10 if options.quick else None)
    panels = {
        "samples": samples,
        "mean reconstructions": ebm.rbm.reconstruct(run.model, samples),
        "filters": ebm.images.filters(run.model),
    }
    ebm.images.save(options.output_directory / "default_rbm.png", panels)


if __name__ == "__main__":
    main(tyro.cli(common.Options))
