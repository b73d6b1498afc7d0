"""Tables of the protein, genome, rating and questionnaire experiments."""

import numpy as np

from experiments.tables.cells import format_table, load_results


def render_proteins() -> str:
    x = load_results("proteins")
    rows = [
        [
            "Sequences, and their effective number",
            f"{x['sequences']:,}, {x['effective_sequences']:,.0f}",
        ],
        [f"Two-point r of {x['settings']['samples']:,} model samples", f"{x['two_point_r']:.3f}"],
        ["Two-point r of a bootstrap sample of the same size", f"{x['resampled_two_point_r']:.3f}"],
        ["One-point r", f"{x['one_point_r']:.3f}"],
        ["Samples identical to a training sequence", str(x["copies"])],
    ]
    return format_table(["Metric", "Measured"], rows)


def render_artificial_genomes() -> str:
    rows = [
        [
            name,
            *(
                f"{r:.3f}"
                for r in (x["frequency_r"], x["covariance_r"], *x["adversarial"].values())
            ),
        ]
        for name, x in (load_results("artificial_genomes"))["sets"].items()
    ]
    header = [
        "Allele frequencies, r",
        "Covariances, r",
        "Adversarial accuracy, held-out",
        "Adversarial accuracy, this set",
    ]
    return format_table(["Against the held-out people", *header], rows)


def render_movielens() -> str:
    errors = (load_results("movielens"))["rmse"]
    rows = [
        [name, *(f"{x:.4f}" for x in (*split_errors, np.mean(split_errors)))]
        for name, split_errors in errors.items()
    ]
    return format_table(["RMSE", "Split 1", "Split 2", "Split 3", "Mean"], rows)


def render_questionnaire() -> str:
    rows = [
        [
            name,
            f"{x['rmse']:.3f}",
            f"{x['right']:.1%}",
            ", ".join(f"{k}={v}" for k, v in x["settings"].items()),
        ]
        for name, x in (load_results("questionnaire"))["imputers"].items()
    ]
    return format_table(["Imputer", "RMSE", "Accuracy", "Hyperparameters"], rows)
