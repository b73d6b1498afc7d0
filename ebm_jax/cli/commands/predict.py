"""`ebm-jax predict`."""

import ebm_jax as ebm
from ebm_jax.cli import common
from ebm_jax.cli.messages import log_message
from ebm_jax.cli.options import Predict
from ebm_jax.errors import InputError
from ebm_jax.io.files import write_atomically
from ebm_jax.io.tabular import results, writing
from ebm_jax.models import capabilities


def run(options: Predict) -> None:
    suffixes = (*writing.TABLES, *[".txt"] * (not options.probabilities))
    common.check_output(options.out, suffixes, options.data)
    if options.probabilities and options.out is None:
        raise InputError("--probabilities requires --out FILE")
    model, table = common.load_model_and_table(options, options.data)
    classes = capabilities.get_classes(model)
    values = (ebm.class_probabilities if options.probabilities else ebm.predict)(model, table.rows)
    if options.probabilities:
        log_message(f"The columns are the classes {classes}.")
    columns = values.reshape(len(values), -1)
    if options.out is None or common.has_suffix(options.out, ".txt"):
        text = "".join(" ".join(map(str, row)) + "\n" for row in columns)
        if options.out is None:
            print(text, end="")
            return
        write_atomically(options.out, text.encode())
    else:
        names = [f"target{i + 1}" for i in range(columns.shape[1])]
        if classes is not None:
            names = list(map(str, classes)) if options.probabilities else ["prediction"]
        has_strings = values.dtype.kind == "U"
        cells = columns.astype(object) if has_strings else columns
        cells = values if common.has_suffix(options.out, ".npy") else cells
        results.write_results(options.out, table, names, [cells], names * has_strings)
    print(f"Wrote predictions for {len(values)} rows to {options.out}.")
