import gzip
import hashlib
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

import ebm_jax as ebm
from ebm_jax.errors import MissingExtraError
from tests.io.formats.test_arrays import IMAGES, encode_idx

datasets = ebm.datasets


def test_digits_are_split_without_overlap():
    digits = datasets.digits()
    assert (digits.train.shape, digits.test.shape) == ((1437, 64), (360, 64))
    assert len(np.unique(np.vstack([digits.train, digits.test]), axis=0)) == 1797
    assert (digits.train.min(), digits.train.max()) == (0, 1)


def test_bars_and_stripes_has_the_known_maximum_log_likelihood():
    counts = np.unique(datasets.bars_and_stripes(3).train, axis=0, return_counts=True)[1]
    assert counts @ np.log(counts / 16) == pytest.approx(-41.59, abs=0.005)


def test_mnist_has_the_known_shapes_and_mean(real_data):
    mnist = datasets.mnist(real_data / "mnist")
    assert (mnist.train.shape, mnist.test.shape) == ((60_000, 784), (10_000, 784))
    assert mnist.train.mean(dtype=float) == pytest.approx(0.1307, abs=1e-4)
    assert mnist.test_labels[:3].tolist() == [7, 2, 1]


def test_download_is_verified_and_cached(tmp_path, monkeypatch):
    pooch = pytest.importorskip("pooch")
    checksums = []
    for name in datasets._FILE_NAMES:
        content = gzip.compress(
            encode_idx(IMAGES if "images" in name else np.array([3, 4], np.uint8))
        )
        (tmp_path / f"{name}.gz").write_bytes(content)
        checksums.append(hashlib.md5(content).hexdigest())
    monkeypatch.delenv("EBM_JAX_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache")
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setitem(datasets._DOWNLOADS, "fashion-mnist", (url, *checksums[::-1]))
        with pytest.raises(ebm.InputError, match="EBM_JAX_DATA"):
            datasets.fashion_mnist()
        monkeypatch.setitem(datasets._DOWNLOADS, "fashion-mnist", (url, *checksums))
        assert datasets.fashion_mnist().train.shape == (2, 4)
        server.shutdown()
    assert datasets.fashion_mnist().test_labels.tolist() == [3, 4]


def test_download_without_its_extra_names_the_extra(monkeypatch):
    monkeypatch.delenv("EBM_JAX_DATA", raising=False)
    monkeypatch.setitem(sys.modules, "pooch", None)
    with pytest.raises(MissingExtraError, match=r'pip install "\.\[download\]"'):
        datasets.mnist()
