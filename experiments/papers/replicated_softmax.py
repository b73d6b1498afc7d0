"""Replicated softmax (Salakhutdinov and Hinton 2009) on the `lda` package's 395 Reuters stories.

The perplexity is exp(−log p(word sequence) / word count), with an exact Z for each length.
"""

from dataclasses import dataclass

import jax
import lda.datasets
import numpy as np
import tyro
from scipy.special import gammaln

import ebm_jax as ebm
from experiments import common

_SMOOTHINGS = (0.03, 0.1, 0.3, 1.0, 3.0)


@dataclass(frozen=True)
class Options(common.SplitOptions):
    hidden: int = 10
    epochs: int = 100
    rate: float = 0.03
    decay: float = 0.01
    sweeps: int = 3


def compute_perplexity(log_probability: float, counts: np.ndarray) -> float:
    return float(np.exp(-log_probability / counts.sum()))


def compute_unigram_perplexity(train: np.ndarray, test: np.ndarray) -> float:
    """Use the smoothing that is best on `test`, which favors this baseline."""
    totals = train.sum(0) + np.array(_SMOOTHINGS)[:, None]
    return compute_perplexity(
        (np.log(totals / totals.sum(1, keepdims=True)) @ test.sum(0)).max(), test
    )


def main(options: Options) -> None:
    counts = lda.datasets.load_reuters()
    vocabulary = np.array(lda.datasets.load_reuters_vocab())
    counts = counts[:, :300] if options.quick else counts
    train, test = (counts[indices] for indices in options.split_indices(len(counts), 50))
    init_key, fit_key, key = jax.random.split(jax.random.key(options.seed), 3)
    model = ebm.rbm.init(
        init_key, train, 4 if options.quick else options.hidden, visible="multinomial"
    )
    optimizer = ebm.default_optimizer(options.rate, options.decay)
    trainers = {"CD": ebm.cd(optimizer, num_sweeps=options.sweeps), "exact": ebm.exact(optimizer)}
    log_multinomial_coefficients = gammaln(test.sum(1) + 1) - gammaln(test + 1).sum(1)
    perplexities = {"unigram": compute_unigram_perplexity(train, test)}
    for name, trainer in trainers.items():
        run = ebm.fit(fit_key, trainer, model, train, num_epochs=options.epochs, batch_size=50)
        score = ebm.log_likelihood(key, run.model, test, method="exact")
        perplexities[name] = compute_perplexity(
            (score.per_row - log_multinomial_coefficients).sum(), test
        )
    weights = np.asarray(ebm.rbm.weights(run.model))
    topics = [" ".join(vocabulary[np.argsort(-unit)[:6]]) for unit in weights.T]
    options.report_results(
        "replicated_softmax", {"perplexity": perplexities, "strongest_words": topics}
    )


if __name__ == "__main__":
    main(tyro.cli(Options))
