"""MATLAB `.mat` files."""

from functools import partial
from pathlib import Path

from scipy.io.matlab import loadmat, matfile_version, whosmat

from ebm_jax.data import Data
from ebm_jax.io.formats import hdf5
from ebm_jax.io.formats.arrays import Member, validate_sparse


def _load_member(path: Path, name: str) -> Data:
    return validate_sparse(loadmat(path, variable_names=[name], spmatrix=False)[name])


def list_members(path: Path) -> dict[str, Member]:
    if matfile_version(str(path))[0] == 2:
        return hdf5.list_members(path, is_matlab=True)
    numeric = (x for x in whosmat(path) if x[2] not in ("cell", "struct", "char", "object"))
    return {name: Member(shape, partial(_load_member, path, name)) for name, shape, _ in numeric}
