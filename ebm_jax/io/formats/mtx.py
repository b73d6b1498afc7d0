"""Matrix Market files."""

from io import BytesIO
from pathlib import Path

from scipy.io import mminfo, mmread

from ebm_jax.errors import InputError
from ebm_jax.io.formats.arrays import Member, validate_sparse
from ebm_jax.io.formats.streams import open_source


def list_members(path: Path) -> dict[str, Member]:
    # SciPy's reader crashes the process on a zero byte, and on some unterminated last lines.
    with open_source(path) as file:
        text = file.read() + b"\n"
    if b"\0" in text:
        raise InputError("it is damaged: Matrix Market is text, but it contains a zero byte")
    shape = mminfo(BytesIO(text))[:2]
    return {"matrix": Member(shape, lambda: validate_sparse(mmread(BytesIO(text), spmatrix=False)))}
