"""Tables of the ablations. A ± is a 95% confidence interval over seeds, except for a bias."""

from experiments.tables.cells import format_interval, format_number, format_table, load_results


def _format_pivot_table(
    rows: list[dict], row_key: str, column_key: str, metric: str, format_spec: str
) -> str:
    cells = {
        (row[row_key], row[column_key]): format_interval(row, metric, format_spec) for row in rows
    }
    row_values, columns = (
        dict.fromkeys(row[name] for row in rows) for name in (row_key, column_key)
    )
    body = [[str(value), *(cells[value, column] for column in columns)] for value in row_values]
    return format_table(
        ["Learning rate" if row_key == "rate" else row_key.capitalize(), *map(str, columns)], body
    )


def render_estimators() -> str:
    results = load_results("estimators")
    rows = []
    for row in results["rows"]:
        error = ["", ""]
        if "variance" in row:
            bias = (
                format_number(1e3 * row[x], ".3f") for x in ("squared_bias", "squared_bias_error")
            )
            error = [" ± ".join(bias), f"{1e3 * row['variance']:.0f}"]
        scores = [format_interval(row, name) for name in ("best", "last")]
        rows.append([row["method"], *scores, f"{row['seconds']:.1f}", *error])
    header = [
        "",
        "Best log-likelihood",
        "Final",
        "Seconds",
        "Squared bias × 1,000",
        "Variance × 1,000",
    ]
    return (
        format_table(header, rows)
        + f"\nThe maximum attainable log-likelihood is {format_number(results['ceiling'])}.\n"
    )


def render_centering() -> str:
    rows = []
    for name, variants in load_results("centering")["tables"].items():
        for centered, uncentered, zero_bias in zip(
            variants[::3], variants[1::3], variants[2::3], strict=True
        ):
            rows.append(
                [
                    name,
                    uncentered["method"],
                    str(uncentered["rate"]),
                    format_interval(centered, "best"),
                    format_number(centered["published"]),
                    format_interval(uncentered, "best"),
                    format_interval(zero_bias, "best"),
                    format_number(uncentered["published"]),
                ]
            )
    header = [
        "Data",
        "Method",
        "Learning rate",
        "Centered",
        "Published",
        "Uncentered",
        "Uncentered, zero bias",
        "Published",
    ]
    return format_table(header, rows)


def render_optimizers() -> str:
    return _format_pivot_table(
        load_results("optimizers")["rows"], "rate", "optimizer", "test_log_likelihood", ".2f"
    )


def render_depth() -> str:
    return _format_pivot_table(
        load_results("depth")["rows"], "depth", "then", "test_error_rate", ".2%"
    )


def render_uci() -> str:
    rows = []
    for name in ("mushrooms", "nips"):
        row = load_results("uci")[name]
        hyperparameters = ", ".join(
            f"{x} {row[x]}" for x in row["validation"][0] if x != "log_likelihood"
        )
        score = format_interval(row, "test_log_likelihood")
        rows.append(
            [
                name,
                score,
                format_number(row["published"]),
                f"{row['converged']} of {row['runs']}",
                hyperparameters,
            ]
        )
    return format_table(
        [
            "Data",
            "Test log-likelihood",
            "Published",
            "AIS and RAISE agree",
            "Selected hyperparameters",
        ],
        rows,
    )


def render_precision() -> str:
    return _format_pivot_table(
        load_results("precision")["rows"], "hidden", "precision", "test_log_likelihood", ".2f"
    )
