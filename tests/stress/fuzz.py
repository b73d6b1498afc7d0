"""Valid files of each format, mutations that corrupt them, and a loop that reads the results."""

import copy
import gzip
import io
import json
import random
import re
import resource
import shutil
import signal
import traceback
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse

import ebm_jax as ebm
from ebm_jax.cli import exits, grids
from ebm_jax.cli.commands import sweep, train
from ebm_jax.cli.options import Sweep, Train
from ebm_jax.io import files
from ebm_jax.io.checkpoints import run_directory
from tests import cases

_CPU_TIMEOUT_SECONDS = 20  # per file
_MAX_ADDED_MEMORY_BYTES = 2**31
_TEXT_SUFFIXES = (".csv", ".txt", ".dat", ".fasta", ".a3m", ".toml")
_SETTINGS_FILES = ("a.toml", "grid.txt", "command/config.json")
TOKENS = [
    *(bytes([x]) for x in b"\0\xff\n\r\t ,;|\"'#>-.*=[]x019"),
    *(x.encode() for x in ("::", "nan", "inf", "-inf", "1e999", "1e39", "1e-999", "-99", "sNaN")),
    *(x.encode() for x in ("\ufeff", "é", "ß", "²", "٣", "−", "\x1c", "\u2028", "1,5", "Total")),
    *(b"1e999999999", b"9" * 20, b"9" * 5000, b"[" * 3000, b"\xff\xff\xff\x7f", b"a" * 140_000),
]
JSON_VALUES = [None, True, -1, 0, 7, 2**70, 0.5, float("nan"), "", "x", [], [1], [[]], {}, {"x": 1}]


def corrupt_bytes(generator, content):
    for _ in range(generator.choice([1, 1, 2, 5])):
        start = generator.randrange(len(content) + 1)
        stop = start + generator.choice([0, 1, 1, 2, 4, 16, len(content)])
        token = generator.choice(TOKENS)
        new, stop = generator.choice(
            [
                (b"", stop),
                (token, stop),
                (token, start + len(token)),
                (generator.randbytes(1), start + 1),
                (2 * content[start:stop], stop),
            ]
        )
        content = content[:start] + new + content[stop:]
    return content


def corrupt_tokens(generator, content):
    """Replace one or two tokens of a text, and keep its layout."""
    for _ in range(generator.choice([1, 2])):
        matches = list(re.finditer(rb"[\w.]+", content))
        match, other = generator.choices(matches, k=2)
        new = generator.choice([other[0], generator.choice(TOKENS), generator.choice(TOKENS)])
        content = content[: match.start()] + new + content[match.end() :]
    return content


def corrupt_json(generator, tree):
    """Delete or replace one node of a JSON value."""

    def iter_slots(node):
        if isinstance(node, dict | list):
            for name in node if isinstance(node, dict) else range(len(node)):
                yield node, name
                yield from iter_slots(node[name])

    root = [copy.deepcopy(tree)]
    slots = list(iter_slots(root))
    (node, name), (other, other_name) = generator.choices(slots, k=2)
    if node is not root and generator.random() < 0.2:
        del node[name]
    else:
        node[name] = copy.deepcopy(generator.choice([*JSON_VALUES, other[other_name]]))
    return root[0]


def corrupt_file(generator, path):
    """Corrupt a file. Half of the mutations keep the container valid, to reach inner parsers."""
    content = path.read_bytes()
    is_structured = generator.random() < 0.5
    if is_structured and path.suffix == ".json":
        path.write_text(json.dumps(corrupt_json(generator, json.loads(content))))
    elif is_structured and path.suffix == ".jsonl":
        records = corrupt_json(generator, list(map(json.loads, content.splitlines())))
        path.write_text("\n".join(map(json.dumps, records if type(records) is list else [records])))
    elif is_structured and path.suffix == ".safetensors":
        kind = content.partition(b'"format":"ebm_jax.')[2].partition(b'"')[0].decode()
        header, arrays = files.read_tensors(path, kind)
        if generator.random() < 0.8:
            header = corrupt_json(generator, header)
        elif (array := arrays.pop(name := generator.choice(sorted(arrays)))).ndim:
            arrays[name] = generator.choice(
                [array[1:], array[None], array.astype(bool), array.sum()]
            )
        files.write_tensors(path, kind, header, arrays)
    elif is_structured and path.suffix in _TEXT_SUFFIXES:
        path.write_bytes(corrupt_tokens(generator, content))
    elif is_structured and path.suffix == ".gz":
        path.write_bytes(gzip.compress(corrupt_bytes(generator, gzip.decompress(content))))
    else:
        path.write_bytes(corrupt_bytes(generator, content))


# Each fuzz target writes valid files, and returns a function that reads each, by file name.


def _write_files(read, contents):
    for name, content in contents.items():
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return {name: partial(read, name) for name in contents}


def _read_table(name, **options):
    table = ebm.read(name, **options)
    rows = np.asarray(table.rows)
    assert rows.shape == (len(table), table.schema.units().width)
    table.schema.values(rows)


def _to_bytes(write, *values, **keywords):
    write(content := io.BytesIO(), *values, **keywords)
    return content.getvalue()


_CSV = "id,age,town,height\n1,34,Oslo,1.75\n2,51,Lima,\n3,29,Oslo,1.6\n4,45,Lima,1.82\n"
_BITS = np.array([[0, 1, 1], [1, 0, 1], [0, 0, 1], [1, 1, 0]], np.uint8)
_IDX = b"\0\0\x08\x02\0\0\0\x04\0\0\0\x03" + _BITS.tobytes()


def write_delimited():
    readers = _write_files(
        _read_table,
        {
            "a.csv": _CSV,
            "b.csv": "A title\n\n" + _CSV.replace(",", ";").replace(".", ","),
            "c.csv": 'a,"b, c"\r\n1,"x\ny"\r\n0,"say ""z"""\r\n1,"x\ny"\r\n',
            "d.txt": "# x y\n0.5  1\n-2e3 0\n7    1\n",
            "e.tsv.gz": gzip.compress(b"0\t1\n1\t0\n1\t1\n"),
        },
    )
    options = {
        "f.csv": {"like": ebm.read("a.csv").schema},
        "g.csv": {"label_column": "town", "weight_column": 2, "group_column": 1},
        "h.csv": {"types": "categorical", "header_line": 1, "missing_values": [-99]},
    }
    for name, overrides in options.items():
        readers |= _write_files(partial(_read_table, **overrides), {name: _CSV})
    return readers


def write_alignments():
    texts = {"a.fasta": ">a b\nMK-L\nW\n>c\nMXALW*\n", "b.a3m": "#A3M\n>a\nAC-U\n>b\nACg-U\n"}
    return _write_files(_read_table, texts)


def write_triples():
    texts = {
        "a.csv": "user,item,rating\nann,7,4.5\nbob,7,3\nann,9,1\n",
        "b.dat": "1::2::5::9\n" * 3,
    }
    return _write_files(ebm.read_ratings, texts)


def write_labels():
    contents = {
        "a.txt": "1\n2.0\n?\n1e1\n",
        "b.csv": 'cat\n"big, dog"\n',
        "c.npy": _to_bytes(np.save, np.array([b"cat", b"dog"])),
        "d-idx1": b"\0\0\x08\x01\0\0\0\x02\x03\x04",
    }
    return _write_files(partial(ebm.read_labels, unlabelled="?"), contents)


def write_arrays():
    sparse = scipy.sparse.csr_array(_BITS.astype(float))
    contents = {
        "a.npy": _to_bytes(np.save, _BITS / 2),
        "b.npz": _to_bytes(np.savez, samples=_BITS, labels=np.arange(4)),
        "c.npz": _to_bytes(scipy.sparse.save_npz, sparse, compressed=False),
        "d-idx2": _IDX,
        "e-idx2.gz": gzip.compress(_IDX),
    }
    return _write_files(_read_table, contents)


def write_containers():
    """Formats that native libraries parse, except MATLAB, whose reader in SciPy can crash."""
    sparse = scipy.sparse.csr_array(_BITS.astype(float))
    contents = {
        "c.mtx": _to_bytes(scipy.io.mmwrite, sparse),
        "d.parquet": _to_bytes(pd.read_csv(io.StringIO(_CSV)).to_parquet),
    }
    return _write_files(_read_table, contents)


def write_hdf5():
    import h5py

    with h5py.File("a.h5", "w") as file:
        file["samples"] = _BITS
    return {"a.h5": partial(_read_table, "a.h5")}


def write_models():
    rng = np.random.default_rng(0)
    key = jax.random.key(0)
    Path("a.csv").write_text(_CSV)
    table = ebm.read("a.csv")
    ebm.save("a.safetensors", ebm.rbm.init(key, table.rows, 2), table.schema)
    ebm.save("b.safetensors", cases.machine(rng, "categorical", (3, 0), sparse=True)[0])
    ebm.save("c.safetensors", ebm.dbn.init(key, _BITS, [2, 2], labels=[0, 1, 0, 1]))
    ebm.save("d.safetensors", ebm.vae.init(key, _BITS, [2]))
    ebm.save("f.safetensors", ({"a": [_BITS], "b": {1: 0.5}}, key), table.schema)
    np.savez("e.npz", weights=_BITS, visible_bias=np.zeros(4), hidden_bias=np.zeros(3))

    def load_model(name):
        ebm.load(name)
        ebm.load_schema(name)

    names = [*map(str, Path().glob("*.safetensors")), "e.npz"]
    return {name: partial(load_model, name) for name in names}


def write_runs():
    key = jax.random.key(0)
    trainer = ebm.cd()
    model = ebm.rbm.init(key, _BITS, 2)

    def resume(num_epochs=3):
        callback = ebm.RunFolder("run", resume=True, trained_on=_BITS, settings={"size": 2})
        options = {"num_epochs": num_epochs, "validation": _BITS, "patience": 5}
        ebm.fit(key, trainer, model, _BITS, callbacks=[callback], **options)

    def read_history():
        assert all(isinstance(record["step"], int) for record in run_directory.read_history("run"))

    resume(2)
    return {
        "run/config.json": resume,
        "run/checkpoints/step-0000000002.safetensors": resume,
        "run/metrics.jsonl": read_history,
        "run/hashes.safetensors": partial(run_directory.read_hashes, "run"),
    }


def write_commands():
    np.save("a.npy", _BITS)

    def resume(**overrides):
        options = Train("a.npy", Path("command"), method="cd", resume=True, **overrides)
        train.run(options, exits.StopRequest(None))

    resume(epochs=1)
    return {"command/config.json": resume}


def write_sweeps():
    trainer = ebm.cd()

    def make_run(key, hidden):
        return trainer, ebm.rbm.init(key, _BITS, hidden)

    def resume():
        options = {"num_epochs": 1, "folder": "sweep", "resume": True}
        return repr(ebm.sweep(make_run, _BITS, {"hidden": [2]}, 1, **options))

    resume()
    return dict.fromkeys(map(str, Path().glob("sweep/**/[sr]*.json")), resume)


def write_settings():
    command = ["a.csv", "--out", "out", "--settings", "a.toml"]

    def plan_from_file(name):
        options = grids.apply_settings_file(
            Sweep("a.csv", Path("out"), settings=Path(name)), command
        )
        sweep.plan_sweep(options)

    def plan_from_arguments(name):
        entries = Path(name).read_text(errors="surrogateescape").split()
        sweep.plan_sweep(Sweep("a.csv", Path("out"), grid=tuple(entries)))

    toml = (
        'model = "dbn"\nseeds = 2\ndevices = "all"\nignore = ["a"]\ncentered = true\n'
        "[grid]\nhidden = [[4, 2], [3, 3]]\nl2 = [0, 0.1]\n"
    )
    grid = "learning-rate=0.01,0.1 hidden=16,64 centered=yes,no optimizer=adam,sgd"
    return _write_files(plan_from_file, {"a.toml": toml}) | _write_files(
        plan_from_arguments, {"grid.txt": grid}
    )


def _raise_timeout(*_):
    raise SystemError(f"it took more than {_CPU_TIMEOUT_SECONDS} CPU-seconds")


def _limit_memory():
    if (status := Path("/proc/self/statm")).exists():
        limit = (
            int(status.read_text().split()[0]) * resource.getpagesize() + _MAX_ADDED_MEMORY_BYTES
        )
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))


def read_corrupted_files(target, seed, attempts):
    """Return the counts of read and rejected files, and a traceback per distinct failure.

    The file `attempt` identifies the current input, in case it crashes the process.
    """
    warnings.simplefilter("ignore")
    readers = target()
    counts = Counter()
    failures = {}
    for read in readers.values():
        read()
    originals = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    _limit_memory()
    signal.signal(signal.SIGPROF, _raise_timeout)
    for attempt in attempts:
        generator = random.Random(f"{seed} {attempt}")
        path = Path(generator.choice(sorted(readers)))
        corrupt_file(generator, path)
        Path("attempt").write_text(f"{attempt} {path}")
        description = f"{attempt} {path}: {path.read_bytes()[:300]}"
        signal.setitimer(signal.ITIMER_PROF, _CPU_TIMEOUT_SECONDS)
        try:
            readers[str(path)]()
            counts["read"] += 1
        except ebm.EbmError as error:
            counts["rejected"] += 1
            if not _is_informative(path, str(error)):
                failures.setdefault(
                    str(error)[-30:],
                    f"{description}\n{_format_traceback(error.__cause__ or error)}",
                )
        except (Exception, SystemExit) as error:
            location = traceback.extract_tb(error.__traceback__)[-1][:2]
            failures.setdefault(location, f"{description}\n{_format_traceback(error)}")
        signal.setitimer(signal.ITIMER_PROF, 0)
        if len(path.parts) > 1:
            shutil.rmtree(path.parts[0])
        for other in (x for x in originals if x.parts[0] == path.parts[0]):
            other.parent.mkdir(parents=True, exist_ok=True)
            other.write_bytes(originals[other])
    return counts, list(failures.values())


def _format_traceback(error):
    return "".join(traceback.format_exception(error, limit=-4, chain=False))


def _is_informative(path, message):
    """Require the file name, unless the error is about a setting or a mismatch on resuming."""
    if path.suffix in _TEXT_SUFFIXES and "or of another format" in message:
        return False  # for text, this generic message hides a bug in our own parser
    return path.name in message or "cannot resume" in message or str(path) in _SETTINGS_FILES
