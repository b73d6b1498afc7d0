"""Retrieving newsgroup posts by cosine similarity of codes, compared with LSA.

The data is Sam Roweis's `20news_w100.mat`: 16,242 posts of four classes, over 100 words.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import jax
import numpy as np
import scipy.io
import tyro

import ebm_jax as ebm
from experiments import common

_NUM_RETRIEVED = 100


@dataclass(frozen=True)
class Options(common.SplitOptions):
    data: Path = common.DATA_DIRECTORY / "newsgroups" / "20news_w100.mat"
    visible: Literal["bernoulli", "multinomial"] = "multinomial"
    hidden: tuple[int, ...] = (250, 125)
    pretrain_epochs: int = 20
    epochs: int = 30
    rate: float = 1e-3
    input_dropout: float = 0.5


def train_autoencoder(options: Options, rows: np.ndarray, code_size: int) -> ebm.Run:
    init_key, key = jax.random.split(jax.random.key(options.seed))
    sizes = [*([50] if options.quick else options.hidden), code_size]
    stack = ebm.autoencoder.init_stack(init_key, rows, sizes, visible=options.visible)
    optimizer = ebm.default_optimizer(options.rate)
    trainer = ebm.autoencoder.trainer(optimizer, input_dropout=options.input_dropout)
    stages = ebm.autoencoder_stages(stack, trainer, pretrain_epochs=options.pretrain_epochs)
    return ebm.fit(key, stages, stack, rows, num_epochs=options.epochs)


def main(options: Options) -> None:
    file = scipy.io.loadmat(options.data, spmatrix=False)
    posts = file["documents"].T.toarray().astype(np.float32)
    labels = file["newsgroups"].ravel()
    database, queries = options.split_indices(len(posts), 2000)
    if options.quick:
        database = database[:1500]
        queries = queries[:300]

    results = {}
    with common.open_figure("retrieval", options, 2) as panels:
        for axes, code_size in zip(panels, (10,) if options.quick else (10, 2), strict=False):
            codes = {
                "autoencoder": ebm.transform(
                    train_autoencoder(options, posts[database], code_size).model, posts
                ),
                "LSA": ebm.baselines.lsa(posts[database], code_size).transform(posts),
            }
            for name, x in codes.items():
                curve = ebm.representations.precision(
                    x[database], labels[database], x[queries], labels[queries], len(database)
                )
                results.setdefault(str(code_size), {})[name] = curve[_NUM_RETRIEVED - 1]
                axes.semilogx(np.arange(1, len(curve) + 1), curve, label=name)
            axes.set(title=f"{code_size}-D codes", xlabel="posts retrieved", ylabel="precision")
            axes.legend()
    options.report_results("retrieval", {"precision_at_100": results})


if __name__ == "__main__":
    main(tyro.cli(Options))
