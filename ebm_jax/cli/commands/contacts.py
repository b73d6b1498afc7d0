"""`ebm-jax contacts`."""

import numpy as np

import ebm_jax as ebm
from ebm_jax.cli import common
from ebm_jax.cli.options import Contacts
from ebm_jax.io.tabular import writing
from ebm_jax.recipes.contacts import predict_contacts


def run(options: Contacts) -> None:
    common.check_output(options.out, (*writing.TABLES, ".png"), options.data)
    model, table = common.load_model_and_table(options, options.data, "train")
    strengths, (first, second) = predict_contacts(model, table, options.min_separation)
    if options.out and common.has_suffix(options.out, ".png"):
        ebm.plots.save(options.out, ebm.plots.contacts(strengths))
    elif options.out and common.has_suffix(options.out, ".npy"):
        writing.write_cells(options.out, (), [strengths])
    else:
        names = np.array(table.schema.names, object)
        rows = np.column_stack([names[first], names[second], strengths[first, second].round(6)])
        common.write_table(
            options.out, ("first", "second", "strength"), [rows], {"strength": float}
        )
