import re
from pathlib import Path

import numpy as np
import pytest

import ebm_jax as ebm

pytestmark = pytest.mark.slow

SAMPLE_SECTIONS = ["Samples", "Statistics", "Mixing", "Nearest neighbours"]
REPORT_FLAGS = "--samples 50 --max-temperatures 50"


def read_section_titles(path="run/report.html"):
    return re.findall("<h2>(.*?)</h2>", Path(path).read_text())[:-1]


def test_table_report_has_all_sections_and_escapes_names(cli, people, monkeypatch):
    people.rename(columns={"town": "<script>$x^$"}).replace("Oslo", "<img src=x>").to_csv("a.csv")
    cli("train a.csv --out run --hidden 4 --epochs 4 --method pcd")
    monkeypatch.chdir("run")
    cli(f"report . {REPORT_FLAGS}")
    page = Path("report.html").read_text()
    assert read_section_titles("report.html") == [
        "Training",
        "Scores",
        "Features",
        *SAMPLE_SECTIONS,
    ]
    assert "&lt;script&gt;$x^$" in page
    assert "<script" not in page
    assert all(
        re.match('"(data:|#)', link) for link in re.findall("<[^>]*(?:src|href)=(.{8})", page)
    )
    people[:100].to_csv("../a.csv")
    assert "not the data that this run was trained on" in cli("report .", code=1).err


@pytest.mark.parametrize(
    ("options", "sections"),
    [
        ("--model bm", SAMPLE_SECTIONS),
        ("--model dbm --hidden 4 3", SAMPLE_SECTIONS),
        ("--model dbn --hidden 4 3 --labels kinds.npy", SAMPLE_SECTIONS),
        ("--model dbn --hidden 4 3 --labels kinds.npy --fine-tune backprop", []),
        ("--model autoencoder --hidden 4 2", ["Reconstructions"]),
        (
            "--model vae --hidden 4 2",
            ["Reconstructions", "Samples", "Statistics", SAMPLE_SECTIONS[-1]],
        ),
        ("--model hopfield --rule hebbian", SAMPLE_SECTIONS),
        ("--model hopfield --rule modern", []),
    ],
)
def test_report_sections_of_each_model(cli, kinds, options, sections):
    np.save("kinds.npy", kinds)
    cli(f"train bits.npy --out run {options}" + " --epochs 2" * ("hopfield" not in options))
    cli(f"report run {REPORT_FLAGS}" + " --data bits.npy" * ("hopfield" in options))
    assert read_section_titles() == ["Training", "Scores", "Features", *sections]


def test_report_of_a_fit_run_requires_no_data(cli, key, bits):
    ebm.fit(
        key,
        ebm.cd(),
        ebm.rbm.init(key, bits, 3),
        bits,
        num_epochs=2,
        callbacks=[ebm.RunFolder("run")],
    )
    cli(f"report run {REPORT_FLAGS}")
    assert read_section_titles() == ["Training", "Features", "Samples", "Mixing"]
    assert "No training data was given" in Path("run/report.html").read_text()


def test_config_without_options_is_reported_as_damaged(cli):
    ebm.save("run/model.safetensors", ebm.load("r.npz"))
    Path("run/config.json").write_text('{"format_version": 1, "settings": {}, "data_checksum": 0}')
    assert "config.json is damaged" in cli("report run", code=1).err
