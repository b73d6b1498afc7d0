import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

pytestmark = pytest.mark.slow


def test_inspect(cli):
    Path("a.csv").write_text("id,x,kind,y\n7,1,a,-99\n8,0,b,2.5\n9,,c,3.5\n10,1,a,3\n")
    assert "-99 is an outlier in 'y'" in cli("inspect a.csv").out
    result = json.loads(cli("inspect a.csv --json --missing-values -99").out)
    assert [result[name] for name in ("rows", "columns", "missing")] == [4, 3, 2]
    assert result["column_means"] == [pytest.approx(2 / 3), None, 3]
    assert result["units"] == ["bernoulli", "categorical", "gaussian"]
    assert result["left_out"] == {"id": "an id"}


def test_every_command_on_a_table_with_missing_values(cli, people):
    incomplete = people.astype({"mood": "Int64", "age": "Int64"})
    incomplete.loc[:9, "town"] = None
    incomplete.loc[10:19, "mood"] = None
    incomplete.loc[20:29, ["age", "height"]] = None
    incomplete.to_csv("a.csv", index=False)
    incomplete.to_parquet("a.parquet")
    assert "Left out as an id: 'id'" in cli("train a.csv --out run --hidden 6 --epochs 1500").err

    for name in ("csv", "parquet"):
        cli(f"complete run a.{name} --out filled.{name}")
        filled = getattr(pd, f"read_{name}")(f"filled.{name}").astype(incomplete.dtypes)
        pd.testing.assert_frame_equal(filled.where(incomplete.notna()), incomplete)
        assert (filled[["town", "mood"]] == people[["town", "mood"]]).all(axis=None)
        assert filled.age.between(18, 80).all()
    cli("complete run a.csv --out p.csv --probabilities")
    probabilities = pd.read_csv("p.csv", index_col="id").filter(like="town=")
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-5)
    assert (probabilities.idxmax(axis=1).to_numpy() == "town=" + people.town).all()
    cli("complete run a.csv --out d.csv --draws 3")
    draws = pd.read_csv("d.csv")
    assert draws.id.tolist() == people.id.repeat(3).tolist()
    assert (draws.groupby("id").height.nunique() > 1).sum() == 10

    incomplete.iloc[:5, ::-1].to_csv("later.csv", index=False, sep="\t")
    for name in ("a", "later"):
        cli(f"score run {name}.csv --out {name}-scores.csv")
        cli(f"transform run {name}.csv --out {name}-features.csv")
    for kind in ("scores", "features"):
        first, later = (pd.read_csv(f"{name}-{kind}.csv") for name in ("a", "later"))
        pd.testing.assert_frame_equal(first[:5], later, check_like=True, rtol=1e-4)
    scores = json.loads(cli("evaluate run a.csv --json").out)
    assert scores["log_likelihood"] == pytest.approx(
        pd.read_csv("a-scores.csv").log_likelihood.mean()
    )
    assert (scores["incomplete_rows"], scores["copies_in_training"] >= 108) == (30, True)
    cli("sample run --num 200 --out s.csv")
    samples = pd.read_csv("s.csv")
    assert set(samples.town) == set(people.town)
    assert samples.height.mean() == pytest.approx(1.7, abs=0.07)


def test_model_stores_its_label_column(cli, people):
    people.to_csv("a.csv", index=False)
    cli(
        "train a.csv --out run --model classifier --label-column town --group-column age "
        "--epochs 200"
    )
    assert (
        json.loads(cli("evaluate run a.csv --json --max-temperatures 20").out)["error_rate"] < 0.1
    )
    cli("predict run a.csv --out p.csv")
    result = pd.read_csv("p.csv")
    assert result.id.equals(people.id)
    assert (result.prediction == people.town).mean() > 0.9


def test_every_command_on_an_alignment(cli, rng):
    codes = rng.integers(4, size=(300, 12))
    codes[:, 9] = 3 - codes[:, 1]
    texts = ["".join(np.array(list("ACGU"))[row]) for row in codes]
    texts[0] = texts[0][:9] + "N" + texts[0][10:]
    Path("a.fasta").write_text("".join(f">s{i} x\n{text}\n" for i, text in enumerate(texts)))
    stderr = cli(
        "train a.fasta --out run --hidden 6 --hidden-type double-relu --l2l1 0.01 "
        "--epochs 400 --validation 0"
    ).err
    assert "At 80% identity, the 300 sequences count as" in stderr

    assert cli("contacts run a.fasta").out.splitlines()[1].startswith("2,10,")
    cli(
        "sample run --num 50 --template .A.......... --forbid=-G --temperature 0.5 "
        "--sweeps 50 --out s.fasta"
    )
    samples = Path("s.fasta").read_text().split()[1::2]
    assert {(x[1], "G" in x or "-" in x) for x in samples} == {("A", False)}
    assert np.mean([x[9] == "U" for x in samples]) > 0.9
    cli("complete run a.fasta --out filled.fasta")
    assert Path("filled.fasta").read_text().splitlines()[:2] == [
        ">s0 x",
        texts[0].replace("N", "UGCA"[codes[0, 1]]),
    ]
    cli("score run --substitutions AAAAAAAAAUAA --out m.csv")
    ratios = pd.read_csv("m.csv", index_col="mutation").log_ratio
    assert ratios["U10A"] < -1.5 < ratios["A5C"]
    assert ratios["A1A"] == 0


def test_ratings_train_recommend_and_report(cli, rng):
    users, items = np.divmod(rng.permutation(1200)[:900], 30)
    table = pd.DataFrame(
        {"movieId": items, "time": 1, "userId": users, "rating": 2.5 + 2 * (users % 2 == items % 2)}
    )
    table[:800].to_csv("a.csv", index=False)
    table[800:].to_csv("test.csv", index=False)
    table[800:].assign(rating=0.5).to_csv("other.csv", index=False)
    assert float(cli("train a.csv --model ratings --out run --test test.csv").out.split()[-1]) < 0.5
    predictions = [cli(f"recommend run a.csv --pairs {name}.csv").out for name in ("test", "other")]
    assert predictions[0] == predictions[1]
    cli("recommend run a.csv --top 2 --out top.csv")
    best = pd.read_csv("top.csv").query("rank == 1")
    assert len(best) == 40
    assert (best.user % 2 == best.item % 2).mean() > 0.8
    assert "only recommend and report" in cli("sample run --out a.npy", code=1).err
    cli("report run")
    assert "RMSE, test" in Path("run/report.html").read_text()


def test_complete_keeps_an_arrays_index_and_a_parquet_files_types(cli, bits):
    rows = np.c_[np.arange(130), bits]
    rows[0, 1] = np.nan
    np.save("a.npy", rows)
    cli("train a.npy --out run --hidden 3 --epochs 2 --method pcd")
    cli("complete run a.npy --out filled.npy")
    np.testing.assert_array_equal(np.load("filled.npy")[1:], rows[1:])

    frame = pd.DataFrame(
        {"x": np.float32([0.8, 2.1] * 9), "on": [True, False] * 9, "w": [*"abc"] * 6}
    )
    frame.to_parquet("b.parquet")
    cli("train b.parquet --out typed --hidden 3 --epochs 2 --method pcd")
    frame.assign(w=None).to_parquet("b.parquet")
    for name in ("csv", "parquet"):
        cli(f"complete typed b.parquet --out filled.{name}")
    assert Path("filled.csv").read_text().splitlines()[1][:-1] == "0.8,True,"
    assert pd.read_parquet("filled.parquet").dtypes[:2].equals(frame.dtypes[:2])
