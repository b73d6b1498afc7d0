"""Aligned sequences in FASTA, A2M or A3M."""

import string
from collections.abc import Iterator, Sequence
from itertools import batched, chain, dropwhile, islice
from pathlib import Path

import numpy as np

from ebm_jax.errors import InputError, import_extra, require_choice
from ebm_jax.io.formats.raw_table import CHUNK_CELLS, RawTable
from ebm_jax.io.formats.streams import get_format_suffix, iter_lines, write_memmap

LETTERS = {"protein": "-ACDEFGHIKLMNPQRSTVWY", "rna": "-ACGU", "dna": "-ACGT"}
SUFFIXES = (".fasta", ".fa", ".fas", ".faa", ".fna", ".afa", ".mfa", ".a2m", ".a3m")

_AMBIGUITY_CODES = {"protein": "XBZJUO?", "rna": "NRYKMSWBDHVXZ?", "dna": "NRYKMSWBDHVXZ?"}
_DELETE_INSERTIONS = str.maketrans("", "", string.ascii_lowercase + ".")
_ANNOTATIONS = ("ss_pred", "ss_conf", "ss_dssp", "sa_dssp")  # HH-suite's non-sequence records
_MIN_NUCLEOTIDE_FRACTION = 0.9
_SAMPLE_RECORDS = 1000


def _iter_records(path: Path) -> Iterator[tuple[str, str]]:
    """Yield each header with its aligned letters in upper case."""
    parse = import_extra("Bio.SeqIO.FastaIO", "alignments", "Reading alignments").SimpleFastaParser
    has_insertions = get_format_suffix(path) in (".a2m", ".a3m")
    lines = dropwhile(lambda line: line[0] in "#;" or not line.strip(), iter_lines(path))
    if not (first_line := next(lines, "")).startswith(">"):
        raise InputError("an alignment must start with a header line, such as >name")
    length = 0
    for header, text in parse(chain([first_line], lines)):
        if header.startswith(_ANNOTATIONS):
            continue
        text = "".join(text.split()).removesuffix("*")
        text = text.translate(_DELETE_INSERTIONS) if has_insertions else text.upper()
        length = length or len(text)
        if len(text) != length or not length:
            raise InputError(
                f"record {header!r} has {len(text)} aligned letters, but the first has {length}; "
                "sequences must be aligned. Lower case marks insertions only in *.a2m and *.a3m"
            )
        yield header, text.replace(".", "-")


def _detect_alphabet(sample: str) -> str:
    letters = sample.replace("-", "")
    is_nucleic = sum(map(letters.count, "ACGTUNX")) >= _MIN_NUCLEOTIDE_FRACTION * len(letters)
    if not is_nucleic or set(letters) - set("ACGTU" + _AMBIGUITY_CODES["dna"]):
        return "protein"
    return "rna" if letters.count("U") > letters.count("T") else "dna"


def read(path: Path, alphabet: str | None) -> tuple[RawTable, str, np.ndarray]:
    """Return the table of headers and letters, the alphabet, and the codes (−1 if missing)."""
    sample = [text for _, text in islice(_iter_records(path), _SAMPLE_RECORDS)]
    if not sample:
        raise InputError("it has no sequences")
    length = len(sample[0])
    chunk_rows = max(CHUNK_CELLS // length, 1)
    alphabet = alphabet or _detect_alphabet("".join(sample))
    require_choice("alphabet", alphabet, LETTERS)
    code_by_byte = np.full(256, -2, np.int8)  # −2 marks an invalid letter
    code_by_byte[list(_AMBIGUITY_CODES[alphabet].encode())] = -1
    code_by_byte[list(LETTERS[alphabet].encode())] = np.arange(len(LETTERS[alphabet]))
    if alphabet != "protein":
        code_by_byte[list(b"TU")] = 4

    def encode_records(records: Sequence[tuple[str, str]]) -> np.ndarray:
        letters = "".join(text for _, text in records).encode("ascii", "xmlcharrefreplace")
        if ((codes := code_by_byte[np.frombuffer(letters, np.uint8)]) == -2).any():
            row, site = divmod(int(codes.argmin()), length)
            raise InputError(
                f"record {records[row][0]!r} has {records[row][1][site]!r} at site {site + 1}, "
                f"which is not a {alphabet} letter; fix it, or pass alphabet="
            )
        return codes.reshape(len(records), length)

    def iter_cells() -> Iterator[np.ndarray]:
        for records in batched(_iter_records(path), chunk_rows):
            yield np.array([[header, *text] for header, text in records], object)

    names = ["id", *map(str, range(1, length + 1))]
    codes = write_memmap(map(encode_records, batched(_iter_records(path), chunk_rows)))
    return RawTable(names, length + 1, iter_cells, id_columns=frozenset({0})), alphabet, codes
