"""30-dimensional codes of held-out people's faces, with Gaussian units, compared with PCA.

The data is `olivettifaces.mat`, from AT&T Laboratories Cambridge: ten images of each of 40 people.
As in Hinton and Salakhutdinov 2006, the rows are rotated and scaled 25×25 crops.
"""

from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np
import scipy.io
import scipy.ndimage
import tyro

import ebm_jax as ebm
from experiments import common

_SIDE = 25
_CODE_SIZE = 30


@dataclass(frozen=True)
class Options(common.SplitOptions):
    data: Path = common.DATA_DIRECTORY / "olivetti" / "olivettifaces.mat"
    crops: int = 100
    """The number of crops per image."""
    hidden: tuple[int, ...] = (1000,)
    activation: str = "tanh"
    pretrain_epochs: int = 5
    epochs: int = 15
    rate: float = 1e-3
    decay: float = 0.15


def sample_crops(rng: np.random.Generator, faces: np.ndarray, num_crops: int) -> np.ndarray:
    """Return central crops, rotated by up to 45°, downscaled by 1.4 to 1.8 and randomly flipped."""
    offsets = np.indices((_SIDE, _SIDE)).reshape(2, -1) - (_SIDE - 1) / 2
    rows = []
    for face in scipy.ndimage.gaussian_filter(faces, (0, 0.6, 0.6)):  # anti-aliasing
        similarity_factors = rng.uniform(1.4, 1.8, num_crops) * np.exp(
            1j * rng.uniform(-1, 1, num_crops) * np.pi / 4
        )
        reflections = rng.choice([-1j, 1j], (num_crops, 1))
        points = similarity_factors[:, None] * (offsets[0] + reflections * offsets[1]) + 31.5 * (
            1 + 1j
        )
        rows.append(scipy.ndimage.map_coordinates(face, [points.real, points.imag], order=1))
    return np.concatenate(rows)


def main(options: Options) -> None:
    people = scipy.io.loadmat(options.data)["faces"].T.reshape(40, 10, 64, 64).swapaxes(2, 3)
    rng = np.random.default_rng(options.seed)
    num_crops = 3 if options.quick else options.crops
    train, test = (
        sample_crops(rng, people[indices].reshape(-1, 64, 64).astype(np.float32), num_crops)
        for indices in options.split_indices(len(people), 8)
    )
    # The paper's scale: pixels have mean 0 and, on average, variance 1.
    train, test = ((x - train.mean(0)) / np.sqrt(train.var(0).mean()) for x in (train, test))

    init_key, key = jax.random.split(jax.random.key(options.seed))
    sizes = [*([100] if options.quick else options.hidden), _CODE_SIZE]
    stack = ebm.autoencoder.init_stack(init_key, train, sizes, activation=options.activation)
    optimizer = ebm.default_optimizer(options.rate, options.decay)
    trainer = ebm.autoencoder.trainer(optimizer, mixed_precision=True)
    stages = ebm.autoencoder_stages(stack, trainer, pretrain_epochs=options.pretrain_epochs)
    run = ebm.fit(key, stages, stack, train, num_epochs=options.epochs)

    models = {"autoencoder": run.model, "PCA": ebm.baselines.pca(train, _CODE_SIZE)}
    errors = {
        split: {name: ebm.reconstruction_error(x, rows).mean() for name, x in models.items()}
        for split, rows in {"test": test, "train": train}.items()
    }
    options.report_results("faces", {"squared_error": errors})
    images = test[rng.choice(len(test), 25, replace=False)]
    panels = {"held-out people": images} | {
        k: ebm.reconstruct(x, images) for k, x in models.items()
    }
    ebm.images.save(options.output_directory / "faces.png", panels)


if __name__ == "__main__":
    main(tyro.cli(Options))
