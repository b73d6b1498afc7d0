"""Standard data sets, as rows of float32 values in [0, 1].

MNIST and Fashion-MNIST are read from `folder`, or else from `$EBM_JAX_DATA/mnist` and
`$EBM_JAX_DATA/fashion-mnist`, or else downloaded, verified and cached.
"""

import itertools
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ebm_jax.errors import InputError, import_extra, require_count
from ebm_jax.io.formats import idx, sources

_FILE_NAMES = (
    "train-images-idx3-ubyte",
    "t10k-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-labels-idx1-ubyte",
)
# The base URL, then the MD5 digest of each compressed file.
_DOWNLOADS = {
    "mnist": (
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        "f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "9fb629c4189551a2d022fa330f9573f3",
        "d53e105ee54ea40749a09fcbcd1e9432",
        "ec29112dd5afa0611ce80d1b7f02629c",
    ),
    "fashion-mnist": (
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "bef4ecab320f06d8554ea6380940ec79",
        "25c81989df183df01b3e8a0aad5dffbe",
        "bb300cfdad3c16e7a12a480ee83cd310",
    ),
}


class Dataset(NamedTuple):
    """`train` and `test` arrays of shape `(rows, pixels)`, and integer labels if there are any."""

    train: np.ndarray
    test: np.ndarray
    train_labels: np.ndarray | None = None
    test_labels: np.ndarray | None = None


def digits() -> Dataset:
    """Load scikit-learn's 8×8 digits, which need no download.

    Returns:
        1,437 training and 360 test rows of 64 pixels, with labels.
    """
    from sklearn.datasets import load_digits

    images, labels = load_digits(return_X_y=True)
    images = (images / 16).astype(np.float32)
    order = np.random.RandomState(0).permutation(len(images))  # NumPy never changes this stream
    test, train = np.split(order, [360])
    return Dataset(images[train], images[test], labels[train], labels[test])


def mnist(folder: str | os.PathLike | None = None) -> Dataset:
    """Load the handwritten digits of LeCun, Cortes and Burges.

    Args:
        folder: A directory with the four IDX files, optionally gzipped.

    Returns:
        60,000 training and 10,000 test rows of 784 pixels, with labels.
    """
    return _load_idx_dataset("mnist", folder)


def fashion_mnist(folder: str | os.PathLike | None = None) -> Dataset:
    """Load the clothing images of Xiao, Rasul and Vollgraf.

    Args:
        folder: A directory with the four IDX files, optionally gzipped.

    Returns:
        60,000 training and 10,000 test rows of 784 pixels, with labels.
    """
    return _load_idx_dataset("fashion-mnist", folder)


def bars_and_stripes(size: int = 4) -> Dataset:
    """Generate every binary square image whose rows, or whose columns, are all constant.

    Args:
        size: The side length, at most 16.

    Returns:
        The same `(2 ** (size + 1), size ** 2)` array as `train` and `test`, since it is the exact
        distribution. The blank and the full image each occur twice.

    Examples:
        >>> ebm.datasets.bars_and_stripes(3).train.shape
        (16, 9)
    """
    require_count("size", size)
    if size > 16:
        raise InputError(f"size must be at most 16, got {size}")
    lines = np.array(list(itertools.product((0, 1), repeat=size)), np.float32)
    images = np.concatenate([np.repeat(lines, size, axis=1), np.tile(lines, size)])
    return Dataset(images, images)


NAMED: dict[str, Callable[[], Dataset]] = {
    "digits": digits,
    "mnist": mnist,
    "fashion-mnist": fashion_mnist,
    "bars-and-stripes": bars_and_stripes,
}


def _load_idx_dataset(name: str, directory: str | os.PathLike | None) -> Dataset:
    root = os.environ.get("EBM_JAX_DATA")
    if directory is None and root and Path(root, name).is_dir():
        directory = Path(root, name)
    arrays = []
    for path in _download_files(name) if directory is None else _find_files(Path(directory)):
        with sources.wrap_read_errors(path):
            arrays.append(np.array(idx.read_array(path)))
    train, test = (idx.scale_bytes(images.reshape(len(images), -1)) for images in arrays[:2])
    return Dataset(train, test, *(labels.astype(np.int64) for labels in arrays[2:]))


def _find_files(directory: Path) -> list[Path]:
    paths = [directory / (x if (directory / x).is_file() else f"{x}.gz") for x in _FILE_NAMES]
    if absent := [path for path in paths if not path.is_file()]:
        raise InputError(f"{directory} contains neither {absent[0].stem} nor {absent[0].name}")
    return paths


def _download_files(name: str) -> list[Path]:
    pooch = import_extra("pooch", "download", f"Downloading {name}")
    url, *digests = _DOWNLOADS[name]
    registry = {f"{file}.gz": f"md5:{md5}" for file, md5 in zip(_FILE_NAMES, digests, strict=True)}
    cache = pooch.create(pooch.os_cache("ebm_jax") / name, url, registry=registry)
    try:
        return [Path(cache.fetch(file)) for file in registry]
    except (OSError, ValueError) as error:
        raise InputError(
            f"could not download {name} from {url} ({type(error).__name__}). Put its four IDX "
            f"files in a directory named {name}, and set EBM_JAX_DATA to that directory's parent"
        ) from error
