"""HDF5, including MATLAB 7.3 files, which store their arrays transposed."""

from functools import partial
from pathlib import Path
from typing import Any

import scipy.sparse

from ebm_jax.data import Data
from ebm_jax.errors import InputError, import_extra
from ebm_jax.io.formats.arrays import Member, iter_row_slices, validate_sparse
from ebm_jax.io.formats.streams import write_memmap


def list_members(path: Path, is_matlab: bool = False) -> dict[str, Member]:
    h5py = import_extra("h5py", "hdf5", "Reading HDF5 and MATLAB 7.3 files")
    members: dict[str, Member] = {}

    def load_member(name: str, shape: tuple[int, ...]) -> Data:
        with h5py.File(path, "r") as file:
            if isinstance(node := file[name], h5py.Group):
                parts = tuple(node[part][:] for part in ("data", "ir", "jc"))
                return validate_sparse(scipy.sparse.csc_array(parts, shape))
            if node.external or node.is_virtual:
                raise InputError(f"{name} is stored in other files; copy it into this one")
            if h5py.check_string_dtype(node.dtype):
                return node.asstr()[:]
            if node.dtype.kind not in "biuf":
                raise InputError(f"{name} must have a real dtype, got {node.dtype}")
            array = write_memmap((node[rows] for rows in iter_row_slices(node.shape)), node.nbytes)
            return array.T if is_matlab else array

    def add_member(name: str, node: Any) -> None:
        if "MATLAB_sparse" in node.attrs:
            shape = (int(node.attrs["MATLAB_sparse"]), len(node["jc"]) - 1)
        elif isinstance(node, h5py.Dataset) and node.shape and not name.startswith("#"):
            shape = node.shape[::-1] if is_matlab else node.shape
        else:
            return
        members[name] = Member(shape, partial(load_member, name, shape))

    with h5py.File(path, "r") as file:
        file.visititems(add_member)
    return members
