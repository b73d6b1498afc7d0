"""Tables of the reproductions."""

from experiments.tables.cells import format_metric, format_number, format_table, load_results

# (script, description, published value, metric)
_PAPERS = [
    ("released_rbm", "Released CD25(500) RBM, log Z", "451.27", "log_partition"),
    ("released_rbm", "Released CD25(500) RBM, log-likelihood", "−86.34", "log_likelihood"),
    ("textbook_rbm", "Textbook RBM, log-likelihood", "", "log_likelihood"),
    ("textbook_rbm", "Textbook RBM, reconstruction error", "", "reconstruction_error"),
    ("default_rbm", "RBM 784×500 with the defaults, log-likelihood", "−86.34", "log_likelihood"),
    ("best_rbm", "RBM 784×500 trained longer, log-likelihood", "−84.6", "log_likelihood"),
    ("dbn", "DBN 784-500-500-2000, error after greedy pretraining", "2.49%", "greedy_error_rate"),
    ("dbn", "DBN 784-500-500-2000, error after up-down", "1.25%", "error_rate"),
    ("backprop", "784-500-500-2000-10 after backpropagation, error", "1.2%", "error_rate"),
    ("classifier", "Hybrid classification RBM, error", "1.28%", "error_rate"),
    ("dbm", "DBM 784-500-1000, bound", "−84.62", "log_likelihood"),
    ("dbm_classifier", "DBM 784-500-1000, error", "0.95%", "error_rate"),
]


def render_papers() -> str:
    rows = []
    for script, description, published, name in _PAPERS:
        results = load_results(script)
        seconds = results.get("training_seconds")
        measured = [format_metric(results, name), f"{seconds:.0f} s" if seconds else ""]
        rows.append([description, published, *measured, results["hardware"], f"`{script}`"])
    return format_table(
        ["On the test images", "Published", "Measured", "Training time", "Hardware", "Script"], rows
    )


def render_autoencoder() -> str:
    errors = load_results("autoencoder")["squared_error"]
    published = {"pretrained": "3.00", "logistic PCA": "8.01", "PCA": "13.87"}
    rows = [
        [name, format_number(error), format_number(errors["train"][name]), published.get(name, "")]
        for name, error in errors["test"].items()
    ]
    return format_table(["Squared error, 30-D codes", "Test", "Training", "Published, test"], rows)


def render_code_map() -> str:
    rows = [
        [name, f"{x['neighbor_accuracy']:.1%}", format_number(x["squared_error"])]
        for name, x in load_results("code_map").items()
        if name in ("autoencoder", "PCA")
    ]
    return format_table(["2-D codes", "Nearest-neighbor accuracy", "Squared error"], rows)


def render_retrieval() -> str:
    rows = [
        [size, *(format_number(value, ".3f") for value in (x["autoencoder"], x["LSA"]))]
        for size, x in load_results("retrieval")["precision_at_100"].items()
    ]
    return format_table(["Code size", "Precision at 100, autoencoder", "tf-idf LSA"], rows)


def render_replicated_softmax() -> str:
    values = load_results("replicated_softmax")["perplexity"]
    return format_table(
        ["", *values], [["Test perplexity", *(f"{x:,.0f}" for x in values.values())]]
    )


def render_faces() -> str:
    errors = load_results("faces")["squared_error"]
    rows = [
        [name, format_number(x, ".1f"), format_number(errors["train"][name], ".1f")]
        for name, x in errors["test"].items()
    ]
    return format_table(["Squared error, 30-D codes", "Held-out people", "Training"], rows)


def render_vae() -> str:
    published = {"1": "−86.76", "5": "−85.54", "50": "−84.78"}
    rows = [
        [
            count,
            format_number(x["log_likelihood"]),
            published[count],
            format_number(x["elbo"]),
            str(x["active_units"]),
        ]
        for count, x in load_results("vae")["by_draws"].items()
    ]
    return format_table(
        [
            "Importance samples in training",
            "Test log-likelihood",
            "Published",
            "ELBO",
            "Active units",
        ],
        rows,
    )


def render_lessons() -> str:
    results = load_results("lessons")
    spiral = results["spiral"]

    def format_items(values: dict, format_spec: str) -> str:
        return "; ".join(f"{name} {value:{format_spec}}" for name, value in values.items())

    probes = {
        k: ", ".join(f"{x:.1%}" for x in scores) for k, scores in results["separability"].items()
    }
    distances = {name: spiral[f"distance_{name}"] for name in ("within", "beyond")}
    rows = [
        [
            "Squared error after 300 updates from a saturated initialization, by loss",
            format_items(results["saturation"], ".1f"),
        ],
        ["Linear probe accuracy by layer, starting at the input", format_items(probes, "")],
        ["Rank correlation of the spiral's code and angle", f"{spiral['rank_correlation']:.4f}"],
        [
            "Distance of decoded points from the spiral, by range of codes",
            format_items(distances, ".3f"),
        ],
        ["Squared error of a separated source", format_items(results["separation"], ".2f")],
    ]
    return format_table(["Metric", "Measured"], rows)
