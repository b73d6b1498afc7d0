import bz2
import gzip
import io
import lzma
import zipfile

import numpy as np
import pytest

import ebm_jax as ebm

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

CLEAN = "age,smokes,height\n34,1,1.75\n51,0,\n29,0,1.6\n45,1,1.82\n"
BODY = CLEAN.partition("\n")[2]
VALUES = [[34, 1, 1.75], [51, 0, np.nan], [29, 0, 1.6], [45, 1, 1.82]]


@pytest.fixture
def read(tmp_path):
    def read_content(content, name="a.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return ebm.read(tmp_path / name, on_note=lambda note: None, **options)

    return read_content


@pytest.fixture
def biopython():
    return pytest.importorskip("Bio")


def decode_values(table):
    return table.schema.values(table.rows[:], legal=False)


def add_row_numbers(text, header_prefix):
    lines = text.splitlines()
    return "\n".join([header_prefix + lines[0], *(f"{i},{x}" for i, x in enumerate(lines[1:]))])


VARIANTS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "aligned": CLEAN.replace(",\n", ",NA\n").replace(",", "   ").replace("\n", " \n  "),
    "spaces after commas": CLEAN.replace(",", ", "),
    "crlf and a byte order mark": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "upper case": CLEAN.upper().replace(",\n", ",NAN\n"),
    "quotes": "".join(",".join(f'"{x}"' for x in line.split(",")) + "\n" for line in CLEAN.split()),
    "empty rows": "\n" + CLEAN.replace("\n29", "\n\n,,\n29") + "\n,,\n",
    "no header": BODY,
    "a title": "Study 7, first wave\n\n" + CLEAN,
    "a padded title": "Study 7,,\nExported:,2024-01-02,\n,,\n" + CLEAN,
    "a title and no header": "Study 7\n" + BODY,
    "a hint for Excel": "sep=;\n" + CLEAN.replace(",", ";"),
    "comments": "# made by a script\n# age,smokes,height\n" + BODY,
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "an index from pandas": add_row_numbers(CLEAN, ","),
    "row names from R": add_row_numbers(CLEAN, ""),
    "an id": add_row_numbers(CLEAN, "PatientID,"),
    "an index with any name": add_row_numbers(CLEAN, "nr,"),
    "numbers for names from pandas": "0,1,2\n" + BODY,
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_formatting_variant_reads_as_the_clean_table(read, variant):
    table = read(VARIANTS[variant])
    np.testing.assert_array_equal(decode_values(table), VALUES)
    assert table.schema.units().parts()[0][1].width == 1


def compress_zip(content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("a.csv", content)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("suffix", "compress"),
    {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zip": compress_zip}.items(),
)
def test_compressed_text_is_read_and_truncation_rejected(read, suffix, compress):
    np.testing.assert_array_equal(
        decode_values(read(compress(CLEAN.encode()), f"a.csv.{suffix}")), VALUES
    )
    with pytest.raises(ebm.InputError, match="truncated"):
        read(compress(CLEAN.encode())[:-12], f"a.csv.{suffix}")


@pytest.mark.parametrize("text", ["1,2,3\n4,5,6\n7,8,9\n", "0,1\n1,0\n0,0\n", "0,1,1\n1,0,1\n"])
def test_first_data_row_is_not_taken_for_a_header(read, text):
    np.testing.assert_array_equal(
        decode_values(read(text)), np.loadtxt(io.StringIO(text), delimiter=",")
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "50,1\n", "line 6 has 2 cells"),
        (CLEAN + "50,1,1.7,9\n", "line 6 has 4 cells"),
        (CLEAN.replace("51", "fifty"), "'age' is numeric, but row 2 has 'fifty'"),
        (CLEAN.replace("51", "5_1"), "row 2 has '5_1'"),
        (CLEAN.replace("1.6", "inf"), "infinity"),
        (BODY.replace("1.75", "tall"), "line 1 may be names or data"),
        ("400,410,420\n" + "0.5,0.1,0.3\n" * 6, "line 1 may be names or data"),
        ("a;b\n1,234;1\n2,500;0\n", "decimal="),
        ("a,b\n12%,1\n15%,0\n", "row 1 has '12%'"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        ("a,b\n", "no rows"),
        ("1,2\n3,4\n5\0,6\n", "UTF-8"),
        pytest.param(CLEAN + "a" * 140_000 + ",1,1\n", "cell exceeds the limit", id="long"),
    ],
)
def test_invalid_text_is_rejected_with_its_cause(read, text, message):
    with pytest.raises(ebm.InputError, match=message):
        read(text)


def test_options_resolve_ambiguity(read):
    assert len(read("400,410,420\n" + "0.5,0.1,0.3\n" * 6, header_line=1)) == 6
    assert len(read("400,410,420\n" + "0.5,0.1,0.3\n" * 6, header_line=0)) == 7
    assert decode_values(read("a;b\n1,234;1\n2,500;0\n", decimal=","))[0, 0] == 1.234
    assert decode_values(read("a;b\n1,234;1\n2,500;0\n", decimal="."))[0, 0] == 1234


def test_case_variants_are_merged_except_in_genotypes(read):
    table = read("answer,gene\n" + "Yes,AA\nno,Aa\nYES,aa\nYes,AA\n" * 2)
    assert [x.levels for x in table.schema.columns] == [("no", "Yes"), ("AA", "Aa", "aa")]


def test_type_inference_uses_every_chunk(read):
    table = read("a,b\n" + "0,1\n1,0\n" * 70_000 + "2.5,\n")
    assert [x.kind for x in table.schema.columns] == ["bernoulli", "gaussian"]
    np.testing.assert_array_equal(table.rows[-1:], [[np.nan, 2.5]])


@pytest.mark.usefixtures("biopython")
def test_alignment_dialects_and_alphabets_are_detected(read):
    text = ">one\nAC-D\n>two\nACe-D\n"
    for name in ("a.a2m", "a.a3m"):
        table = read(text, name)
        assert table.schema.sequences(table.rows) == ["AC-D", "AC-D"]
    with pytest.raises(ebm.InputError, match="record 'two'"):
        read(text, "a.fasta")
    with pytest.raises(ebm.InputError, match="'two' has '7' at site 2"):
        read(">one\nMK\n>two\nM7\n", "a.fasta")
    assert read(">a\nACGU\n", "a.fa").schema.alphabet == "rna"
    assert read(">a\nACGT\n>b\nACNT\n", "a.fa").schema.alphabet == "dna"
    assert read(">a\nACGT\n", "a.fa", alphabet="protein").rows.shape == (1, 84)


@pytest.mark.usefixtures("biopython")
def test_gap_is_a_category_and_ambiguity_codes_are_missing(read):
    table = read("\ufeff\r\n>a\r\nw-\r\nXBZ\r\n\r\n", "a.fasta")
    sites = table.rows[:].reshape(5, 21)
    assert sites[:2].argmax(1).tolist() == [19, 0]
    assert np.isnan(sites).all(1).tolist() == [False, False, True, True, True]


def make_csv(make_row, count=40):
    rng = np.random.default_rng(0)
    return "".join(",".join(map(str, make_row(i, rng))) + "\n" for i in range(count))


LIKERT = make_csv(lambda i, rng: [f"r{i}", *rng.integers(1, 6, 5)])
BITS = make_csv(lambda i, rng: [i, *rng.integers(2, size=4)])


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("respondent,1,2,3,4,5\n" + LIKERT, (40, 5)),
        ("id,318,50,2571,296\n" + BITS, (40, 4)),
        (",318,50,2571,296\n" + BITS, (40, 4)),
        ("country,2019,2020\n" + make_csv(lambda i, rng: ["L" + "a" * i, *rng.random(2)]), (40, 2)),
        ("s,,,,,4\n" + LIKERT, (41, 5)),
        ("2024,,,,,\nwho,a,b,c,d,e\n" + LIKERT, (40, 5)),
        ("Results, March\n" + make_csv(lambda i, rng: rng.random(3)), (40, 3)),
        ("1,5;;2,5\n3,5;4,5;5,5\n2,1;0,5;1,5\n", (3, 3)),
        ("v0 v1\n1,5 2,5\n3,5 4,25\n", (2, 2)),
        ("city\n" + "New York\nSan Jose\n" * 4, (8, 1)),
        ("1::1193::0.5\n1::661::0.3\n", (2, 3)),
    ],
)
def test_names_titles_and_data_rows_are_distinguished(read, text, shape):
    assert decode_values(read(text)).shape == shape


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n" + "1,x\n" * 300 + '1,"big one\n' + "0,y\n" * 9, "quote in line 302"),
        ("smoker,sex\n" + "smoker,f\nnon-smoker,m\n" * 4, "line 1 may be names"),
        ("who,x\nann,1.5\nbob,2\ncy,1\nTotal,4.5\n", "last row, 'Total'"),
        ("weight\n71,3\n80,1\n", "decimal="),
        ("a;b\n950;1\n1.200;0\n", "decimal="),
        ('a,b\n"1,2",1\n"2,3",0\n', "decimal="),
    ],
)
def test_ambiguous_text_is_rejected_with_its_cause(read, text, message):
    with pytest.raises(ebm.InputError, match=message):
        read(text)


def test_trailing_separator_keeps_the_column_names(read):
    schema = read("a,b\n0.5,7.5\n1.5,9\n").schema
    assert decode_values(read("b,a,\n7.5,0.5\n", like=schema)).tolist() == [[0.5, 7.5]]
    with pytest.raises(ebm.InputError, match="3 columns"):
        read("0.5,100.5,1\n0.7,3,1\n", like=read("id,a,b\n1,0.5,7.5\n2,1.5,9\n").schema)


def test_genotypes_and_zero_padded_ids_stay_distinct(read, tmp_path):
    table = read("a,b\n" + "A/A,AABB\nA/a,Aabb\na/a,aabb\n" * 3)
    assert [len(column.levels) for column in table.schema.columns] == [3, 3]
    (tmp_path / "r.csv").write_text("user,item,rating\n007,12e3,1\n7,5,2\n")
    users, items, _ = ebm.read_ratings(tmp_path / "r.csv")
    assert (users.tolist(), items.tolist()) == (["007", "7"], ["12e3", "5"])


@pytest.mark.parametrize(
    "line",
    [
        "1,2,3",
        "1,,NA",
        ",,",
        "",
        " 1, +2 ,.5e1",
        '"1",2,3',
        "1,n/a,3",
        "1,2,3,",
        "1,2",
        "1,inf,3",
        "1,1_2,3",
        "1,0x1F,3",
        "1,nan(1),3",
        "1,1e400,3",
        "1,9007199254740993,3",
        "Total,2,3",
    ],
)
def test_arrow_and_fallback_parsers_agree(tmp_path, monkeypatch, rng, line):
    lines = [",".join(map(str, row)) for row in rng.normal(size=(600, 3)).round(3)]
    (path := tmp_path / "a.csv").write_text("\n".join(["a,b,c", "", *lines, line, lines[0]]))
    monkeypatch.setattr("ebm_jax.io.formats.arrow.CHUNK_CELLS", 0)

    def read_result():
        try:
            table = ebm.read(path, on_note=lambda note: None)
        except ebm.InputError as error:
            return str(error)
        return table.schema, table.notes, np.asarray(table.rows).tobytes()

    arrow_result = read_result()
    monkeypatch.setattr("ebm_jax.io.formats.arrow.parse_numeric_lines", lambda *_: None)
    assert read_result() == arrow_result
