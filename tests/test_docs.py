import json
import re
import shlex
import unicodedata
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import tyro

import ebm_jax as ebm
from ebm_jax.cli.main import Command, main

ROOT = Path(__file__).parent.parent
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
}
# The examples on these pages spend more time running than compiling.
OPTIMIZED_PAGES = {"README.md"}


def get_code(page, language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.S))


def get_commands(page):
    lines = re.findall(r"^(?:srun )?ebm-jax (.*)", get_code(page, "sh"), re.M)
    return [line.replace("$SLURM_ARRAY_TASK_ID", "0") for line in lines]


def get_anchors(path):
    """Return the anchor of each heading in the Markdown file at `path`."""
    prose = re.sub(r"```.*?```", "", path.read_text("utf-8"), flags=re.S)
    headings = re.findall(r"^#+ (.*)", unicodedata.normalize("NFKD", prose).lower(), re.M)
    names = re.findall(r"^::: (.*)", prose, re.M)
    return names + [re.sub(r"[ -]+", "-", re.sub(r"[^\w -]", "", x, flags=re.A)) for x in headings]


def shrink_settings(text):
    """Reduce each layer size in a command or settings file to 4, and the seed count to 1."""
    text = re.sub(r"(?<=seeds)([ =]+)\d+", r"\g<1>1", text)
    text = re.sub(r"hidden[ =][^-\n]*", lambda sizes: re.sub(r"\d\d+", "4", sizes[0]), text)
    return text.replace("hidden=4,4", "hidden=4")


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def _write_input_files(rng, monkeypatch):
    """Create a small version of every file and built-in data set that the commands read."""
    bits = rng.integers(2, size=(40, 9))
    labels = np.arange(40) % 4
    dataset = ebm.datasets.Dataset(bits, bits, labels, labels)
    for name in ("digits", "mnist"):
        monkeypatch.setitem(ebm.datasets.NAMED, name, lambda: dataset)

    table = pd.DataFrame(bits, columns=list("abcdefghi"))
    for name in ("data", "test", "people"):
        table.to_csv(f"{name}.csv", index=False)
    table.mask(np.eye(40, 9, dtype=bool)).to_csv("survey.csv", index=False)

    spins = 2 * bits - 1
    arrays = {
        "data": bits,
        "counts": 2 * bits,
        "spins": spins,
        "patterns": spins[:1],
        "cues": spins,
    }
    for name, array in arrays.items():
        np.save(name, array)

    users, items = np.divmod(rng.permutation(100), 10)
    ratings = pd.DataFrame({"user": users, "item": items, "rating": 1 + (users + items) % 5})
    ratings[:90].to_csv("ratings.csv", index=False)
    ratings[90:].to_csv("held-out.csv", index=False)
    ratings[90:][["user", "item"]].to_csv("pairs.csv", index=False)

    family = rng.choice(list("-ACDEFGHIKLMNPQRSTVWY"), (40, 31))
    Path("family.fasta").write_text("".join(f">s{i}\n{''.join(x)}\n" for i, x in enumerate(family)))
    Path("sweep.toml").write_text(shrink_settings(get_code("docs/sweeps.md", "toml")))


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.optimized] if page in OPTIMIZED_PAGES else [])
        for page in PAGES
        if get_code(page, "python")
    ],
)
def test_python_examples_run_in_order(page):
    exec(compile(get_code(page, "python"), page, "exec"), {"__name__": __name__})


@pytest.mark.parametrize("page", [page for page in PAGES if get_code(page, "python")])
def test_python_examples_use_exported_names(page):
    code = get_code(page, "python")
    compile(code, page, "exec")
    assert set(re.findall(r"\bebm\.(\w+)", code)) <= set(ebm.__all__)


@pytest.mark.parametrize("page", [page for page in PAGES if get_commands(page)])
def test_commands_parse(page):
    for command in get_commands(page):
        tyro.cli(Command, args=shlex.split(command))


@pytest.mark.slow
@pytest.mark.usefixtures("_write_input_files")
@pytest.mark.parametrize("page", [page for page in PAGES if get_commands(page)])
def test_commands_run_in_order(page):
    commands = get_commands(page)
    if commands[0].split()[1] == "runs/a":  # the page starts from an existing run
        commands.insert(0, "train data.csv --out runs/a --hidden 4")
    for command in commands:
        # tests/cli/test_distributed.py covers `--distributed`, which needs several processes.
        arguments = shlex.split(shrink_settings(command).replace("--distributed", ""))
        if arguments[0] in ("train", "sweep") and "hopfield" not in arguments:
            arguments += ["--epochs", "1"]
        assert main(arguments) == 0, command


@pytest.mark.slow
@pytest.mark.parametrize("name", ["hopfield", "rbm", "dbn"])
def test_notebook_runs_and_has_no_stored_outputs(name, monkeypatch):
    cells = json.loads((ROOT / f"notebooks/{name}.ipynb").read_bytes())["cells"]
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)
    plt.switch_backend("agg")
    monkeypatch.setattr(plt, "show", lambda: (plt.gcf().canvas.draw(), plt.close()))
    code = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    exec(compile(code, name, "exec"), {"__name__": __name__})


@pytest.mark.parametrize("page", PAGES)
def test_link_targets_and_anchors_exist(page):
    broken_links = []
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = (ROOT / page).parent / target if target else ROOT / page
        if not path.exists() or (anchor and anchor not in get_anchors(path)):
            broken_links.append(f"{target}#{anchor}")
    assert broken_links == []


def test_every_page_is_in_navigation_and_readme():
    navigation = (ROOT / "mkdocs.yml").read_text("utf-8")
    assert [page for page in PAGES if page not in navigation] == []
    docs_pages = [page for page in PAGES if page.startswith("docs/")]
    assert [page for page in docs_pages if page not in PAGES["README.md"]] == []


def test_api_reference_lists_every_public_name_once():
    listed_names = re.findall(r"^::: ebm_jax\.(\w+)$", "\n".join(PAGES.values()), re.M)
    assert sorted(listed_names) == sorted([*ebm.__all__, "sklearn"])
