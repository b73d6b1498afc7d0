"""The textbook RBM: MNIST, 784×256, uncentered CD-1, batch 64, learning rate 0.1, 10 epochs."""

import jax
import optax
import tyro

import ebm_jax as ebm
from experiments import common


def main(options: common.Options) -> None:
    init_key, fit_key, score_key, chain_key = jax.random.split(jax.random.key(options.seed), 4)
    mnist = common.load_mnist(options)
    train = mnist.train
    model = ebm.rbm.init(init_key, train, num_hidden=50 if options.quick else 256)
    trainer = ebm.cd(optax.sgd(0.1), num_sweeps=1, centered=False)
    run = ebm.fit(
        fit_key, trainer, model, train, num_epochs=10, batch_size=64, callbacks=[ebm.ProgressBar()]
    )

    score = ebm.log_likelihood(score_key, run.model, mnist.test, **options.scoring_options)
    error = float(ebm.reconstruction_error(run.model, mnist.test).mean())
    print(f"test log-likelihood {score}; squared reconstruction error {error:.2f} per image")
    images = mnist.test[:36]
    chains = ebm.rbm.gibbs_chain(chain_key, run.model, images, burn_in=999)[0]
    panels = {
        "test digits": images,
        "reconstructions": ebm.rbm.reconstruct(run.model, images),
        "after 1,000 Gibbs sweeps": chains,
        "filters": ebm.images.filters(run.model, 36),
    }
    ebm.images.save(options.output_directory / "textbook_rbm.png", panels)
    results = {
        "reconstruction_error": error,
        "independent_log_likelihood": ebm.independent_log_likelihood(
            model, mnist.test, fitted_to=train
        ),
        "training_seconds": run.seconds,
    }
    common.write_results("textbook_rbm", options, common.summarize_likelihood(score) | results)


if __name__ == "__main__":
    main(tyro.cli(common.Options))
