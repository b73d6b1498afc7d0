import numpy as np
import pandas as pd
import pytest

import ebm_jax as ebm
from ebm_jax.io.tabular import writing
from ebm_jax.io.tabular.inference import ExclusionReason

pytestmark = pytest.mark.filterwarnings("ignore:Left out")


def get_unit_types(table):
    return {column.name: column.kind for column in table.schema.columns}


@pytest.mark.parametrize("suffix", ["frame", "csv", "parquet"])
def test_mixed_table_gets_a_unit_type_per_column(people, tmp_path, suffix):
    source = people if suffix == "frame" else tmp_path / f"a.{suffix}"
    if suffix != "frame":
        getattr(people, f"to_{suffix}")(source)
    with pytest.warns(UserWarning, match="Left out as (an id|free text)"):
        table = ebm.read(source)
    expected = {
        "sex": "bernoulli",
        "town": "categorical",
        "mood": "categorical",
        "height": "gaussian",
        "age": "gaussian",
    }
    assert get_unit_types(table) == expected
    decoded = pd.DataFrame(table.schema.values(table.rows), columns=table.schema.names)
    pd.testing.assert_frame_equal(
        decoded.astype(people[decoded.columns].dtypes), people[decoded.columns]
    )


def test_options_override_types_and_assign_roles(people):
    roles = {
        "label_column": "TOWN",
        "weight_column": "age",
        "group_column": 3,
        "ignore": ["height"],
    }
    table = ebm.read(people, types={"mood": "gaussian", "id": "gaussian"}, **roles)
    assert get_unit_types(table) == {"id": "gaussian", "mood": "gaussian"}
    assert table.labels.tolist() == people.town.tolist()
    assert table.weights.tolist() == people.age.tolist()
    assert ((table.groups == table.groups[0]) == (people.sex == people.sex[0])).all()
    with pytest.raises(ebm.InputError, match="no column 'weight'; the columns are 'id'"):
        ebm.read(people, weight_column="weight")


def test_sentinels_are_reported_and_can_be_declared_missing(people):
    people.loc[[3, 4], "age"], people.loc[5, "mood"] = -99, 9
    notes = " ".join(ebm.read(people, on_note=lambda note: None).notes)
    assert "-99 is an outlier in 'age'" in notes
    assert "9 is an outlier in 'mood'" in notes
    table = ebm.read(people, missing_values=[-99, "mood=9"])
    cells = pd.DataFrame(table.schema.values(table.rows), columns=table.schema.names)
    assert cells.isna().sum()[["age", "mood"]].tolist() == [2, 1]


def test_like_matches_columns_by_name_and_keeps_codes(people, tmp_path):
    first = ebm.read(people)
    later = people[people.town == "Oslo"].iloc[:, ::-1].rename(columns=str.upper).assign(more=1)
    later["TOWN"] = "OSLO"
    np.testing.assert_array_equal(
        ebm.read(later, like=first.schema).rows, first.rows[:][people.town == "Oslo"]
    )
    with pytest.raises(ebm.InputError, match="needs the columns 'age'"):
        ebm.read(people.drop(columns="age"), like=first.schema)
    with pytest.raises(ebm.InputError, match="row 1 has 'Rome' in column 'town'"):
        ebm.read(people.assign(town="Rome"), like=first.schema)


def test_index_column_is_excluded_with_a_warning(key, bits):
    for rows in (np.c_[np.arange(130), bits], pd.DataFrame(bits).set_index(np.arange(130) ** 2)):
        with pytest.warns(UserWarning, match="Left out as an id"):
            np.testing.assert_array_equal(ebm.read(rows).rows, bits)
    with pytest.raises(ebm.InputError, match="id column 'user_id'"):
        ebm.rbm.init(key, pd.DataFrame(bits).assign(user_id=7), 2)


def test_pixels_share_one_unit_type_in_arrays_and_frames():
    pixels = (16 * ebm.datasets.digits().test).astype(int)
    for source in (pixels, pd.DataFrame(pixels)):
        assert set(get_unit_types(ebm.read(source)).values()) == {"gaussian"}


def test_schema_round_trips_through_the_model_file(key, people, tmp_path):
    table = ebm.read(people, missing_values=["age=-1"])
    ebm.save(tmp_path / "model", ebm.rbm.init(key, table.rows, 2), table.schema)
    assert ebm.load_schema(tmp_path / "model") == table.schema


def test_formulas_are_escaped_and_round_trip(tmp_path):
    table = ebm.read(pd.DataFrame({"=SUM(A1)": ["+a", "-", "@x"] * 3, "b": np.arange(9) / -2}))
    ebm.write(tmp_path / "a.csv", table.rows, table.schema)
    assert (tmp_path / "a.csv").read_text().splitlines()[:3] == ["'=SUM(A1),b", "'+a,0", "-,-0.5"]
    np.testing.assert_array_equal(ebm.read(tmp_path / "a.csv", like=table.schema).rows, table.rows)


def test_hold_out_does_not_split_a_group(key, rng):
    groups = rng.integers(40, size=300)
    train, validation = ebm.hold_out(key, ebm.Cases(groups[:, None]), 0.2, groups)
    assert not set(train.rows[:].ravel()) & set(validation.rows[:].ravel())
    assert 60 <= len(validation.rows) <= 90
    with pytest.raises(ebm.InputError, match="one group"):
        ebm.hold_out(key, ebm.Cases(groups[:, None]), 0.2, 0 * groups)


def test_hold_out_reaches_its_fraction_despite_a_small_group(key):
    groups = np.repeat(np.arange(11), [2] + [100] * 10)
    assert len(ebm.hold_out(key, ebm.Cases(groups[:, None]), 0.1, groups)[1].rows) >= 100


def test_unique_integers_are_excluded_or_reported(rng):
    frame = pd.DataFrame(
        {name: np.sort(rng.permutation(10**6)[:50]) for name in ("income", "SUBJID")}
    )
    table = ebm.read(frame, on_note=lambda note: None)
    assert table.schema.names == ["income"]
    assert "No number repeats in 'income'" in table.notes[1]


def test_large_codes_and_booleans_match_across_formats(tmp_path):
    frame = pd.DataFrame({"day": [20240101, 20240103] * 3, "flag": [True, False] * 3})
    table = ebm.read(frame, types={"day": "categorical"})
    assert table.schema.values(table.rows[:].astype(np.float32))[1].tolist() == [20240103, 0]
    frame.to_csv(tmp_path / "a.csv", index=False)
    np.testing.assert_array_equal(ebm.read(tmp_path / "a.csv", like=table.schema).rows, table.rows)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64])
def test_integers_beside_float32_columns_stay_exact(dtype):
    integers = (2**30 + np.arange(5)).astype(dtype)
    frame = pd.DataFrame(
        {"x": np.float32([0.5, 1, 2, 4, 3]), "sign": np.int8([-1] * 5), "n": integers}
    )
    np.testing.assert_array_equal(
        np.asarray(ebm.read(frame, types="gaussian").rows)[:, 2], integers
    )


def test_exclusion_reasons_are_typed(people):
    table = ebm.read(people.assign(empty=np.nan), label_column="town", ignore="age")
    assert all(isinstance(reason, ExclusionReason) for reason in table.left_out.values())
    actual = {table.sheet.names[i]: reason.name for i, reason in table.left_out.items()}
    expected = {"id": "ID", "town": "LABEL", "age": "IGNORED", "remark": "FREE_TEXT"}
    assert actual == expected | {"empty": "EMPTY"}


def test_format_csv_joins_keys_and_escapes_formulas():
    rows = [{"=a": "=1+1", "b": 1.0, "c": (4, 2)}, {"b": -np.inf, "c": np.nan, "d": True}]
    assert writing.format_csv(rows) == b"'=a,b,c,d\n'=1+1,1.0,4x2,\n,-inf,,True\n"
