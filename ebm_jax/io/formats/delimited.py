"""Delimited text. CleverCSV detects the separator, and `headers` the first line of data."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import batched, islice
from pathlib import Path

import numpy as np

from ebm_jax.errors import InputError
from ebm_jax.io.formats import arrow, headers
from ebm_jax.io.formats.cells import DECIMAL_REMEDY, parse_number, parse_string
from ebm_jax.io.formats.headers import Record
from ebm_jax.io.formats.raw_table import CHUNK_CELLS, RawTable
from ebm_jax.io.formats.streams import get_format_suffix, iter_lines

_MOVIELENS_SEPARATOR = "::"
_SUMMARY_LABEL = re.compile(r"((grand )?totals?|sum|mean|average):?", re.I)
# CleverCSV's time is quadratic in the length of a token, so long tokens are truncated for it.
_LONG_TOKEN = re.compile(r"""([^\s,;|"']{100})[^\s,;|"']+""")
_MIN_SAMPLE_LINES = 12
_MAX_SAMPLE_LINES = 200
_MAX_SAMPLE_SIZE = 2**17  # characters


def iter_records(
    lines: Iterable[str], separator: str, quote: str = '"', strict: bool = False
) -> Iterator[Record]:
    """Split lines into cells, skipping blank records."""
    if separator == _MOVIELENS_SEPARATOR:
        lines = (line.replace(_MOVIELENS_SEPARATOR, "\t") for line in lines)
        separator = "\t"
    elif separator == " ":
        lines = (line.strip() + "\n" for line in lines)
    rows = csv.reader(
        lines, delimiter=separator, quotechar=quote, skipinitialspace=True, strict=strict
    )
    line_number = 0
    try:
        for cells in rows:
            line_number = rows.line_num
            if any(map(str.strip, cells)):
                yield line_number, cells
    except csv.Error as error:
        raise InputError(
            f"a quote in line {line_number + 1} is not closed at the end of its cell, or a cell "
            f"exceeds the limit of {csv.field_size_limit()} characters ({error})"
        ) from error


def _sample_lines(path: Path, skip_count: int) -> list[str]:
    lines: list[str] = []
    size = 0
    for line in filter(str.strip, islice(iter_lines(path), skip_count, None)):
        if "\0" in line:
            raise InputError("it is not UTF-8 text; save it as UTF-8")
        lines.append(line)
        size += len(line)
        if len(lines) >= (_MIN_SAMPLE_LINES if size > _MAX_SAMPLE_SIZE else _MAX_SAMPLE_LINES):
            break
    if not lines:
        raise InputError("it has no rows")
    return lines


def _splits_header(lines: list[str], separator: str) -> bool:
    """Return whether `separator` splits the first line into names, and the rest to that width."""
    (_, names), *rows = [*iter_records(lines, separator), (0, [])][: len(lines)]
    has_numbers = np.isfinite([parse_number(name, ",") for name in names]).any()
    return len(names) > 1 and not has_numbers and all(len(cells) == len(names) for _, cells in rows)


def _detect_dialect(lines: list[str], is_csv: bool, decimal: str | None) -> tuple[str, str]:
    """Return the separator and the quote character."""
    import clevercsv

    if all(_MOVIELENS_SEPARATOR in line for line in lines):
        return _MOVIELENS_SEPARATOR, '"'
    has_quotes = '"' in "".join(lines)
    # Titles could outweigh a short table, so use the second half, unless a cell may span lines.
    body = lines[len(lines) // 2 if len(lines) > 4 and not has_quotes else 0 :]
    candidates = [";", "\t", "|"] if decimal == "," and not has_quotes else [",", ";", "\t", "|"]
    if not is_csv or re.search(r"\d +[-\d]", body[-1]):  # spaces between numbers, not "New York"
        candidates.append(" ")
    dialect = clevercsv.Sniffer().sniff(_LONG_TOKEN.sub(r"\1", "".join(body)), candidates)
    if dialect is None:
        raise InputError("its separator is ambiguous; save it with commas")
    separator = dialect.delimiter or candidates[0]
    if separator not in lines[0]:
        separator = next((x for x in candidates if _splits_header(lines, x)), separator)
    has_one_name = decimal is None and re.fullmatch(r"[^\W\d]\w*", lines[0].strip())
    are_numbers = all(re.fullmatch(r"-?\d+(,\d+)?", line.strip()) for line in lines[1:])
    if has_one_name and are_numbers and "," in "".join(lines):
        raise InputError(f"its commas may separate two columns or mark decimals; {DECIMAL_REMEDY}")
    return separator, "'" if dialect.quotechar == "'" else '"'


def _detect_decimal(records: list[Record], separator: str) -> str | None:
    """Return the decimal mark, or None if no cell determines it."""
    text = "\n".join(cell.strip() for _, cells in records for cell in cells)
    # Numbers in which the mark {0} cannot be a thousands separator. {1} is the other mark.
    forms = r"0{0}\d+|\d*{0}(\d\d?|\d{{4,}})|\d{{4,}}{0}\d+|\d+({1}\d{{3}})+{0}\d+"
    pattern = rf"(?im)^[-+−]?({forms})(e[-+]?\d+)?$"
    comma = re.search(pattern.format(",", r"\."), text)
    point = re.search(pattern.format(r"\.", ","), text)
    if comma and (point or separator == ","):
        raise InputError(f"the comma in {comma[0]!r} is ambiguous; {DECIMAL_REMEDY}")
    if comma or point:
        return "," if comma else "."
    if separator == ";" and (cell := re.search(r"(?m)^-?\d+\.\d{3}$", text)):
        raise InputError(f"the point in {cell[0]!r} is ambiguous; {DECIMAL_REMEDY}")
    return None


def read(path: Path, header_line: int | None, decimal: str | None) -> RawTable:
    skip_count = max((header_line or 0) - 1, 0)
    lines = _sample_lines(path, skip_count)
    separator, quote = _detect_dialect(lines, get_format_suffix(path) == ".csv", decimal)

    def iter_records_after(line_number: int, strict: bool) -> Iterator[Record]:
        # Earlier lines may be invalid CSV. Blanking them preserves the line numbers.
        texts = (line if i >= line_number else "\n" for i, line in enumerate(iter_lines(path)))
        return iter_records(texts, separator, quote, strict)

    if not (sample := list(islice(iter_records_after(skip_count, False), len(lines)))):
        raise InputError("it has no rows")
    widths = [len(cells) for _, cells in sample[len(sample) // 2 if len(sample) > 2 else 0 :]]
    width = max(reversed(dict.fromkeys(widths)), key=widths.count)
    decimal = decimal or _detect_decimal(sample, separator)
    header = headers.Header(0)
    if header_line is None:
        header = headers.detect_header(sample, width, decimal or ".")
    elif header_line:
        header = headers.Header(sample[0][0], headers.trim(headers.uncomment(sample[0][1]), width))
    last_line, names, title_line = header
    if names is not None and len(names) != width:
        raise InputError(f"line {last_line} has {len(names)} names, but the rows {width} cells")

    def validate_record(record: Record) -> list[str]:
        line, cells = record
        if len(cells) != width and len(cells := headers.trim(cells, width)) != width:
            raise InputError(f"line {line} has {len(cells)} cells, but the table {width} columns")
        return cells

    def iter_cells(after_line: int = last_line) -> Iterator[np.ndarray]:
        rows = map(validate_record, iter_records_after(after_line, True))
        label = ""
        for chunk in batched(rows, max(CHUNK_CELLS // width, 16)):
            label = next(filter(str.strip, chunk[-1])).strip()
            yield np.array(chunk, object)
        if _SUMMARY_LABEL.fullmatch(label) and sum(label in cells for _, cells in sample) < 2:
            raise InputError(f"its last row, {label!r}, appears to be a summary; remove it")

    def iter_values() -> Iterator[np.ndarray]:
        """Parse with Arrow, which is ten times as fast, up to the first non-numeric block."""
        length = arrow.get_batch_length(width)
        for index, block in enumerate(batched(islice(iter_lines(path), last_line, None), length)):
            if (values := arrow.parse_numeric_lines(block, separator, width)) is None:
                yield from iter_cells(last_line + index * length)
                return
            yield values

    # Without column names, the skipped title could have been a row or the names.
    notes = (f"Line {title_line} was skipped as a title.",) if title_line and not names else ()
    names = names and list(map(parse_string, names))
    fast = None if decimal == "," or separator in (" ", _MOVIELENS_SEPARATOR) else iter_values
    return RawTable(names, width, iter_cells, iter_values=fast, decimal=decimal, notes=notes)
