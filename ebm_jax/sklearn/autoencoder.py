"""The deep autoencoder as a transformer."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import jax

import ebm_jax as ebm
from ebm_jax.recipes.options import TrainOptions
from ebm_jax.sklearn.base import BaseEbmTransformer


@dataclass(eq=False, repr=False)
class DeepAutoencoder(BaseEbmTransformer):
    """A stack of RBMs, unrolled into an autoencoder and fine-tuned.

    The other parameters are those of `RBM`. After pretraining, a third of `learning_rate` is used.

    Args:
        trainer: The name of the method that pretrains the RBMs. "auto" is "cd-mean".
        hidden_layer_sizes: The encoder's layer sizes, of which the last is the code. None selects
            `train_model`'s default.
        pretrain_iter: The epochs of each RBM. Default: a tenth of `n_iter`, and 0 for one layer.
            0 starts from random weights, with GELU activations.
        input_dropout: The dropout rate of the inputs during training.
    """

    _compute_visible_mean = staticmethod(jax.jit(ebm.autoencoder.decode))

    hidden_layer_sizes: Any = (256, 64, 8)
    _: KW_ONLY
    pretrain_iter: int | None = None
    input_dropout: float = TrainOptions.input_dropout

    def fit(self, X: Any, y: Any = None) -> Self:
        """Train on `X`, of shape `(rows, columns)`. `y` is ignored."""
        self._train(self._read_training_data(X), "autoencoder")
        return self

    def score(self, X: Any, y: Any = None) -> float:
        """Return the negative squared reconstruction error, averaged over the rows."""
        rows = self._read_rows(X)
        return -float(ebm.reconstruction_error(self.model_, rows).mean())
