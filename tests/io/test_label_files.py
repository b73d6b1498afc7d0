import pytest

import ebm_jax as ebm


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("1\n-2\n", [1, -2]),
        ("1E+00\nNaN\n?\n1.0E+01", [1, None, None, 10]),
        ("\ufeff1.0\r\n\r\n 2.0,\r\n", [1, 2]),
        ('cat\n"big, dog" \n7', ["cat", "big, dog", "7"]),
    ],
)
def test_text_labels_are_parsed(tmp_path, text, labels):
    (tmp_path / "labels.csv").write_bytes(text.encode())
    assert ebm.read_labels(tmp_path / "labels.csv", "?").tolist() == labels


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"1\n2,3", "line 2"), (b"label\n1\n2", "line 1 .* 'label'"), (b"\xe9", "UTF-8")],
)
def test_invalid_label_file_is_rejected(tmp_path, content, message):
    (tmp_path / "labels.txt").write_bytes(content)
    with pytest.raises(ebm.InputError, match=message):
        ebm.read_labels(tmp_path / "labels.txt")
