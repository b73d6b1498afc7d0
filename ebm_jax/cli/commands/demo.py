"""`ebm-jax demo`."""

import jax
from jax.typing import ArrayLike

import ebm_jax as ebm
from ebm_jax.cli import common
from ebm_jax.cli.messages import log_message
from ebm_jax.cli.options import Demo

_NUM_HIDDEN = 20  # few enough for an exact likelihood and exact samples


def run(options: Demo) -> None:
    common.check_output(options.out, (".png",))
    init_key, fit_key, score_key, sample_key = jax.random.split(common.make_key(options.seed), 4)
    digits = ebm.datasets.digits()
    device = common.describe_devices()
    log_message(f"Training a 64×{_NUM_HIDDEN} RBM on 8×8 digits by PCD, on {device}.")
    model = ebm.rbm.init(init_key, digits.train, _NUM_HIDDEN)
    progress = ebm.ProgressBar()
    result = ebm.fit(fit_key, ebm.pcd(), model, digits.train, num_epochs=1500, callbacks=[progress])
    if not result.is_done:
        raise KeyboardInterrupt

    baseline = ebm.independent_log_likelihood(model, digits.test, fitted_to=digits.train)
    print(f"test log-likelihood  {ebm.log_likelihood(score_key, result.model, digits.test)}")
    print(f"independent pixels   {baseline:.2f} nats per example")

    samples = ebm.sample(sample_key, result.model, num_samples=36)
    panels: dict[str, ArrayLike] = {
        "test digits": digits.test[:36],
        "samples": samples,
        "samples, smoothed": ebm.rbm.reconstruct(result.model, samples),
        "filters": ebm.images.filters(result.model),
    }
    ebm.images.save(options.out, panels)
    print(f"Wrote {options.out}.")
