"""Score the CD25(500) RBM that Salakhutdinov and Murray (2008) released.

Published: a test log-likelihood of −86.34, which implies log Z = 451.27.
"""

import time
from dataclasses import dataclass
from pathlib import Path

import jax
import scipy.io
import tyro

import ebm_jax as ebm
from experiments import common


@dataclass(frozen=True)
class Options(common.Options):
    weights: Path = common.DATA_DIRECTORY / "rbm-cd25-500" / "mnistvh_CD25.mat"
    """The released parameters. The default is under EBM_JAX_DATA."""


def main(options: Options) -> None:
    if not options.weights.is_file():
        raise SystemExit(f"{options.weights} does not exist. Pass mnistvh_CD25.mat as --weights.")
    arrays = scipy.io.loadmat(options.weights)
    model = ebm.rbm.from_arrays(arrays["vishid"], arrays["visbiases"], arrays["hidbiases"])
    test = ebm.datasets.mnist().test
    start = time.perf_counter()
    score = ebm.log_likelihood(jax.random.key(options.seed), model, test, **options.scoring_options)
    print(f"test log-likelihood {score}, log Z {score.log_partition:.2f}")
    results = common.summarize_likelihood(score) | {"seconds": time.perf_counter() - start}
    common.write_results("released_rbm", options, results)


if __name__ == "__main__":
    main(tyro.cli(Options))
