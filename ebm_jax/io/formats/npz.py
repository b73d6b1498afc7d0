"""`.npz` archives of NumPy arrays, or of one SciPy sparse matrix."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

import numpy as np
import scipy.sparse
from numpy.lib.format import read_array_header_1_0, read_array_header_2_0, read_magic

from ebm_jax.io.formats.arrays import Member, read_npy, validate_sparse
from ebm_jax.io.formats.streams import use_temporary_space


def _load_member(path: Path, name: str) -> np.ndarray:
    with (
        ZipFile(path) as archive,
        use_temporary_space(archive.getinfo(name).file_size),
        TemporaryDirectory(ignore_cleanup_errors=True) as directory,
    ):
        return read_npy(Path(archive.extract(name, directory)))


def list_members(path: Path) -> dict[str, Member]:
    members = {}
    with ZipFile(path) as archive:
        for name in (x for x in archive.namelist() if x.endswith(".npy")):
            with archive.open(name) as file:
                is_version_1 = read_magic(file) == (1, 0)
                shape = (read_array_header_1_0 if is_version_1 else read_array_header_2_0)(file)[0]
            members[name.removesuffix(".npy")] = Member(shape, partial(_load_member, path, name))
    if {"format", "shape", "data"} <= members.keys():
        return {"matrix": Member.from_array(validate_sparse(scipy.sparse.load_npz(path)))}
    return members
