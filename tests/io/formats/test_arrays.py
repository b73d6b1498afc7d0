import gzip
import itertools
import struct
import sys

import numpy as np
import pytest
import scipy.io
import scipy.sparse

import ebm_jax as ebm
from ebm_jax.errors import MissingExtraError

IMAGES = np.array([[[0, 51], [102, 255]], [[255, 0], [0, 0]]], np.uint8)
MATLAB_73_HEADER = b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM"


def encode_idx(array, code=0x08):
    return struct.pack(f">2xBB{array.ndim}I", code, array.ndim, *array.shape) + array.tobytes()


@pytest.mark.parametrize("name", ["a-idx3-ubyte", "a.idx3-ubyte", "a-idx3-ubyte.gz", "A.GZ"])
def test_idx_bytes_are_flattened_and_scaled(tmp_path, name):
    compress = gzip.compress if name.lower().endswith("gz") else bytes
    (tmp_path / name).write_bytes(compress(encode_idx(IMAGES)))
    np.testing.assert_allclose(ebm.read(tmp_path / name).rows[:], [[0, 0.2, 0.4, 1], [1, 0, 0, 0]])


def test_idx_floats_keep_their_values(tmp_path):
    (tmp_path / "a").write_bytes(encode_idx(np.array([[1.5, -300]], ">f4"), 0x0D))
    assert ebm.read(tmp_path / "a").rows[:].tolist() == [[1.5, -300]]


@pytest.mark.parametrize("dtype", [bool, "u1", "i8", "f2", ">f8"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_npy_of_any_dtype_and_order_gives_the_same_features(key, tmp_path, dtype, order):
    rows = (IMAGES > 0).reshape(2, 4)
    np.save(tmp_path / "a.npy", np.array(IMAGES > 0, dtype, order=order))
    model = ebm.rbm.init(key, rows, 2)
    features = ebm.transform(model, ebm.read(tmp_path / "a.npy").rows)
    np.testing.assert_array_equal(features, ebm.transform(model, rows))


@pytest.mark.parametrize("name", ["a.npy", "a-ubyte", "a-ubyte.gz"])
def test_every_truncation_is_rejected(tmp_path, name):
    path = tmp_path / name
    if name == "a.npy":
        np.save(path, IMAGES)
    else:
        path.write_bytes(
            gzip.compress(encode_idx(IMAGES)) if name.endswith("gz") else encode_idx(IMAGES)
        )
    content = path.read_bytes()
    for length in range(len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(ebm.InputError, match=name):
            ebm.read(path)


def test_invalid_array_file_is_rejected_with_its_cause(tmp_path):
    np.save(tmp_path / "pickle.npy", np.array([{}]), allow_pickle=True)
    np.save(tmp_path / "vector.npy", np.zeros(3))
    (tmp_path / "other").write_bytes(b"\0\1\2\3")
    (tmp_path / "a.pkl").write_bytes(b"x")
    (tmp_path / "huge").write_bytes(struct.pack(">2xBB2I", 8, 2, 2**31, 2**31))
    (tmp_path / "long").write_bytes(encode_idx(IMAGES) + b"x")
    for name, message in {
        "pickle.npy": "Python objects",
        "vector.npy": r"\(rows, columns\)",
        "other": "not an IDX file",
        "a.pkl": "pickle can run code",
        "huge": "limit",
        "long": "exceeds the 8 bytes",
        "missing.npy": "no file",
    }.items():
        with pytest.raises(ebm.InputError, match=message):
            ebm.read(tmp_path / name)


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a-ubyte"])
def test_corrupted_byte_raises_only_input_error(tmp_path, name):
    path = tmp_path / name
    error_count = 0
    np.save(tmp_path / "a.npy", IMAGES)
    np.savez_compressed(tmp_path / "a.npz", weights=[[1]], visible_bias=[1], hidden_bias=[1])
    (tmp_path / "a-ubyte").write_bytes(encode_idx(IMAGES))
    content = path.read_bytes()
    for offset, mask in itertools.product(range(len(content)), (1, 0x5D)):
        path.write_bytes(content[:offset] + bytes([content[offset] ^ mask]) + content[offset + 1 :])
        try:
            ebm.load(path) if name == "a.npz" else ebm.read(path).rows
        except ebm.InputError:
            error_count += 1
    assert error_count > len(content) / 2


def create_hdf5(path, **options):
    return pytest.importorskip("h5py").File(path, "w", **options)


def write_hdf5(path, **arrays):
    with create_hdf5(path) as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, compression="gzip")


def write_matlab_73(path, array):
    with create_hdf5(path, userblock_size=512) as file:
        file["x"] = array.T
    with path.open("r+b") as file:
        file.write(MATLAB_73_HEADER)


WRITERS = {
    "a.npz": lambda path, x: np.savez_compressed(path, x=x, y=x[:, 0]),
    "sparse.npz": lambda path, x: scipy.sparse.save_npz(path, scipy.sparse.csc_array(x)),
    "a.mtx": lambda path, x: scipy.io.mmwrite(path, scipy.sparse.coo_array(x)),
    "a.h5": lambda path, x: write_hdf5(path, **{"group/x": x}),
    "a.mat": lambda path, x: scipy.io.savemat(path, {"x": x, "title": "bits"}),
    "sparse.mat": lambda path, x: scipy.io.savemat(path, {"x": scipy.sparse.csc_array(x)}),
    "new.mat": write_matlab_73,
}


@pytest.mark.parametrize("name", WRITERS)
def test_container_round_trips_and_rejects_truncation(tmp_path, bits, name):
    WRITERS[name](path := tmp_path / name, bits)
    np.testing.assert_array_equal(ebm.read(path).rows, bits)
    np.testing.assert_array_equal(ebm.read(path, transpose=True).rows, bits.T)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(ebm.InputError, match=name):
        ebm.read(path)


def test_rbms_layout_provides_labels_and_weights(tmp_path, bits, kinds):
    write_hdf5(tmp_path / "a.h5", samples=bits, labels=kinds, weights=kinds + 1.0, other=bits)
    table = ebm.read(tmp_path / "a.h5")
    np.testing.assert_array_equal(table.rows, bits)
    np.testing.assert_array_equal([table.labels, table.weights], [kinds, kinds + 1])


def test_several_matrices_require_the_array_option(tmp_path, bits, kinds):
    np.savez(tmp_path / "a.npz", train=bits, test=bits[:5], y=kinds)
    with pytest.raises(ebm.InputError, match=r"train \(130, 12\), test.* with array="):
        ebm.read(tmp_path / "a.npz")
    table = ebm.read(tmp_path / "a.npz", array="train", label_column="y")
    np.testing.assert_array_equal(table.labels, kinds)


def test_unsafe_npz_is_rejected(tmp_path):
    np.savez(tmp_path / "pickle.npz", x=np.array([[{}, {}], [{}, {}]]))
    parts = {"data": [1.0], "indices": [10**6], "indptr": [0, 1, 1], "shape": [2, 2]}
    np.savez(tmp_path / "index.npz", format="csr", **parts)
    for name, message in {"pickle.npz": "objects", "index.npz": "damaged"}.items():
        with pytest.raises(ebm.InputError, match=message):
            ebm.read(tmp_path / name)


def test_unsafe_hdf5_is_rejected(tmp_path):
    (tmp_path / "external").write_bytes(bytes(4))
    with create_hdf5(tmp_path / "oversized.h5") as file:
        file.create_dataset("x", (2**30, 2**20), "f4", chunks=(1, 8))
    with create_hdf5(tmp_path / "linked.h5") as file:
        file.create_dataset("x", (2, 2), "u1", external=[(str(tmp_path / "external"), 0, 4)])
    for name, message in {"oversized.h5": "limit", "linked.h5": "other files"}.items():
        with pytest.raises(ebm.InputError, match=message):
            ebm.read(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "content", "module", "extra"),
    [
        ("a.h5", b"\x89HDF", "h5py", "hdf5"),
        ("a.mat", MATLAB_73_HEADER, "h5py", "hdf5"),
        ("a.fasta", b">a\nACGT\n", "Bio.SeqIO.FastaIO", "alignments"),
    ],
    ids=["hdf5", "matlab", "fasta"],
)
def test_missing_extra_is_named(tmp_path, monkeypatch, name, content, module, extra):
    (tmp_path / name).write_bytes(content)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(MissingExtraError, match=rf'pip install "\.\[{extra}\]"'):
        ebm.read(tmp_path / name)


def test_zip_with_negative_offset_is_rejected(tmp_path):
    np.savez(path := tmp_path / "a.npz", x=np.eye(2))
    path.write_bytes(path.read_bytes()[4:])
    with pytest.raises(ebm.InputError, match=r"a\.npz is truncated"):
        ebm.read(path)


def test_matrix_market_text_does_not_crash_scipy(tmp_path):
    text = b"%%MatrixMarket matrix coordinate real general\n2 2 2\n1 1 1\n2 2 1 "
    (path := tmp_path / "a.mtx.gz").write_bytes(gzip.compress(text))
    np.testing.assert_array_equal(ebm.read(path).rows, np.eye(2))
    path.write_bytes(gzip.compress(text + b"\0"))
    with pytest.raises(ebm.InputError, match="zero byte"):
        ebm.read(path)
