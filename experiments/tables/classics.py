"""Tables of the classic experiments."""

from typing import Any

from experiments.tables.cells import format_metric, format_table, load_results


def render_hopfield() -> str:
    results = load_results("hopfield")
    rows = [
        [
            f"Highest tested load with over 50% recall, {rule}",
            max((x for x in curve if curve[x] > 0.5), key=float),
        ]
        for rule, curve in results["capacity"].items()
    ]
    rows += [
        [f"Digits recalled exactly, {method}", f"{x:.0%}"]
        for method, x in results["digits"].items()
    ]
    rows += [
        [f"Mixtures that converge to a pattern, {method}", f"{x:.0%}"]
        for method, x in results["mixtures"].items()
    ]
    return format_table(["Metric", "Measured"], rows)


def render_encoder() -> str:
    results = load_results("encoder")
    return (
        f"The 4-2-4 encoder is solved for {results['solved']} of {results['seeds']} seeds, in a "
        f"median of {results['median_steps']:.0f} updates.\n"
    )


def render_ising() -> str:
    results = load_results("ising")
    rows = []
    for row in results["lattices"]:
        rows.append([str(row["side"]), str(row["temperature"])])
        for x in (row["log_partition"], row["internal_energy"]):
            cells = f"{x['value']:.2f} ± {x['error']:.2f}", f"{x['exact']:.2f}", f"{x['z']:+.1f}"
            rows[-1] += [cell.replace("-", "−") for cell in cells]
    correlations = " and ".join(f"{r:.4f} by `{name}`" for name, r in results["recovery"].items())
    header = ["L", "T", "log Z", "Exact", "z-score", "Energy", "Exact", "z-score"]
    return (
        format_table(header, rows)
        + f"\nThe 20-spin model's couplings are recovered with r = {correlations}.\n"
    )


def render_two_modes() -> str:
    results = load_results("two_modes")
    labels = {"default, not exact": "annealing"}
    rows = [[labels.get(name, name), f"{x:.3f}"] for name, x in results["shares"].items()]
    exact = [
        "exact, ± the standard error of a sample",
        f"{results['exact']:.3f} ± {results['error']:.3f}",
    ]
    return format_table(["Sampler", "Fraction in the larger mode"], [exact, *rows])


def render_clusters() -> str:
    def format_fractions(results: dict[str, Any]) -> str:
        return ", ".join(f"{fraction:.2f}" for fraction in results["shares"])

    rows = []
    for name, label in {"genomes": "Genomes", "zeros_and_ones": "MNIST's 0 and 1"}.items():
        results = load_results(name)
        rows.append([label, "training data", "", "", format_fractions(results), ""])
        for method in ("ptt", "pcd"):
            x = results[method]
            cost = f"{x['updates']:,} in {x['processor_seconds']:.0f} s"
            checks = "passed" if x["sampler_checks_passed"] else "failed"
            rows.append(
                [
                    "",
                    method.upper(),
                    cost,
                    format_metric(x, "log_likelihood"),
                    format_fractions(x),
                    checks,
                ]
            )
    return format_table(
        ["Data", "", "Updates", "Test log-likelihood", "Cluster fractions", "`sample`'s checks"],
        rows,
    )
