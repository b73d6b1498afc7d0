"""`ebm-jax complete`."""

import numpy as np

import ebm_jax as ebm
from ebm_jax.cli import common
from ebm_jax.cli.options import Complete
from ebm_jax.errors import InputError
from ebm_jax.io.tabular import results, writing


def run(options: Complete) -> None:
    suffixes = (*writing.TABLES, *writing.SEQUENCES * (not options.probabilities))
    common.check_output(options.out, suffixes, options.data)
    if options.probabilities and options.draws is not None:
        raise InputError("--probabilities and --draws are mutually exclusive")
    model, table = common.load_model_and_table(options, options.data)
    if len(table.schema.columns) != model.visible.num_sites and not options.probabilities:
        raise InputError("complete requires categories as integer codes, not one-hot columns")
    key = common.make_key(options.seed)
    chunks = ebm.complete_chunks(
        key, model, table.rows, num_draws=options.draws, num_sweeps=options.sweeps
    )
    if options.probabilities:
        chunks = (chunk.astype(np.float32) for chunk in chunks)
        results.write_results(options.out, table, table.schema.state_names, chunks)
    else:
        results.write_completed(options.out, table, chunks)
    draws = f", {options.draws} draws of each," if options.draws else ""
    print(f"Wrote {len(table)} rows{draws} to {options.out}.")
