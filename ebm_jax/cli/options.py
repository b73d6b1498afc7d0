"""The commands and their options. This module must not import JAX, so that `--help` is fast."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import Positional, arg

from ebm_jax.recipes.options import (
    ColumnOptions,
    Count,
    Devices,
    File,
    Label,
    RatingColumns,
    ReaderOptions,
    TrainOptions,
)

Source = Positional[Annotated[str, arg(metavar="DATA")]]
OptionalSource = Annotated[str | None, arg(metavar="DATA")]
Output = Annotated[Path, arg(metavar="FILE")]
OptionalOutput = Annotated[Path | None, arg(metavar="FILE")]
ImageShape = Annotated[tuple[int, int] | None, arg(metavar="HEIGHT WIDTH")]
Partition = Annotated[str | None, arg(metavar="I/N")]

_MAX_TEMPERATURES = 32_000


@dataclass(frozen=True)
class Inspect(ColumnOptions):
    """Show how data is read: its size, missing values, unit types and excluded columns."""

    data: Source
    """A data file or a dataset name."""
    json: bool = False
    """Print one JSON object."""


@dataclass(frozen=True)
class Demo:
    """Train on scikit-learn's digits, score the model and plot its samples. Works offline."""

    out: Path = Path("ebm-jax-demo.png")
    """The image of samples and filters."""
    seed: int = 0


@dataclass(frozen=True)
class Train(TrainOptions):
    """Train a model. Exits with 0 when finished, 75 when stopped and saved, 3 on divergence."""

    data: Source
    """A table, array or alignment; or digits, mnist, fashion-mnist or bars-and-stripes."""
    out: Annotated[Path, arg(metavar="RUN")]
    """The run directory. Without --resume, it must be new or empty."""
    seed: int = 0
    max_time: Annotated[str | None, arg(metavar="TIME")] = None
    """Save and exit with 75 after this time: seconds, or a number followed by s, m or h."""
    distributed: bool = False
    """Train with the other processes of a Slurm job, an MPI job or a TPU pod."""
    coordinator: Annotated[str | None, arg(metavar="HOST:PORT")] = None
    """For --distributed on other clusters: the address of process 0."""
    process: Partition = None
    """For --coordinator: the 0-based index of this process, and the process count."""


@dataclass(frozen=True)
class Sweep(Train):
    """Train one run per setting and seed. Repeat the command to resume or extend the sweep."""

    out: Annotated[Path, arg(metavar="DIR")]
    """The directory for results.csv, summary.csv, the plots and the run directories."""
    grid: Annotated[tuple[str, ...], arg(metavar="NAME=A,B [...]")] = ()
    """Values to try in every combination, such as learning-rate=0.01,0.1 hidden=16,64x32."""
    settings: Annotated[Path | None, arg(metavar="FILE")] = None
    """A TOML file of options and a [grid] table. The command line overrides it."""
    seeds: int = 1
    """The number of seeds, starting at --seed."""
    shard: Partition = None
    """Train only every N-th run, starting at the 0-based index I."""
    runs_at_once: Count = None
    """The number of runs to vectorize in one program. Default: as many as fit an accelerator."""
    plot_format: Literal["png", "pdf", "svg"] = "png"


@dataclass(frozen=True)
class ModelOptions(ReaderOptions):
    model: Positional[Annotated[Path, arg(metavar="MODEL")]]
    """A run directory, a model file, or an .npz with weights, visible_bias and hidden_bias."""


@dataclass(frozen=True)
class ModelDataOptions(ModelOptions):
    data: Source
    """A data file, or a dataset name, which selects its test rows."""


@dataclass(frozen=True)
class Evaluate(ModelDataOptions):
    """Print the log-likelihood of the data, a deep model's lower bound, or the squared error."""

    labels: File = None
    """The labels of the rows, to also print the error rate."""
    unlabelled: Label = None
    """The label value that marks an unlabelled row."""
    json: bool = False
    """Print one JSON object."""
    binarize: Literal["sample", "threshold"] = "sample"
    """For Bernoulli units with values in (0, 1): sample once with a fixed seed, or threshold."""
    method: Literal["auto", "exact", "annealing"] = "auto"
    max_temperatures: int = _MAX_TEMPERATURES
    """The maximum number of temperatures of an annealing run."""
    draws: int = 5000
    """For a vae: the number of importance samples per row."""
    devices: Devices = None
    """Shard the chains over this many devices."""
    seed: int = 0


@dataclass(frozen=True)
class Sample(ModelOptions):
    """Sample from the model's distribution. Fails if the convergence checks do not pass."""

    out: Output
    """A .npy, .csv, .tsv, .parquet, .fasta or .png file."""
    num: int = 64
    template: Annotated[str | None, arg(metavar="TEXT")] = None
    """For alignments: a letter clamps its site, . leaves it free, [FY] and [^C] restrict it."""
    forbid: Annotated[str, arg(metavar="LETTERS")] = ""
    """Letters to exclude at every free site."""
    label: Label = None
    """Clamp the model's label to this class."""
    sweeps: Count = None
    """Run this many Gibbs sweeps instead, without convergence checks."""
    data: OptionalSource = None
    """Rows whose base rates initialize the chains."""
    temperature: float = 1.0
    method: Literal["auto", "exact", "annealing", "pt", "ptt"] = "auto"
    """pt is parallel tempering. ptt tempers along the run's ladder, or else its snapshots."""
    max_temperatures: int = _MAX_TEMPERATURES
    """The maximum number of annealing temperatures or of tempering sweeps."""
    devices: Devices = None
    """Shard the chains over this many devices."""
    image_shape: ImageShape = None
    """For a .png of images that are not square."""
    seed: int = 0


@dataclass(frozen=True)
class Transform(ModelDataOptions):
    """Write the hidden means of each row, or an autoencoder's codes."""

    out: Output
    """A .npy, .csv, .tsv or .parquet file."""
    layer: Count = None
    """The 1-based index of the hidden layer. Default: the top layer."""


@dataclass(frozen=True)
class Reconstruct(ModelDataOptions):
    """Encode each row with the top layer, decode it, and write the expected values."""

    out: Output
    """A .npy, .csv, .tsv or .parquet file, or a .png of 64 rows and their reconstructions."""
    image_shape: ImageShape = None
    """For a .png of images that are not square."""


@dataclass(frozen=True)
class Predict(ModelDataOptions):
    """Predict the most probable class of each row."""

    out: OptionalOutput = None
    """A .npy, .txt, .csv, .tsv or .parquet file. Default: print one class per line."""
    probabilities: bool = False
    """Write the class probabilities instead."""


@dataclass(frozen=True)
class Recall(ModelOptions):
    """Retrieve the patterns of a Hopfield memory from cues."""

    cues: Positional[Annotated[str, arg(metavar="CUES")]]
    """A data file in the encoding of the stored patterns."""
    out: Output
    """A .npy, .csv, .tsv, .parquet or .png file."""
    synchronous: bool = False
    """Update all units in parallel."""
    temperature: Annotated[tuple[float, ...], arg(metavar="T [T]")] = (0.0,)
    """Above 0, sample the units and average their last states. Two values anneal between them."""
    sweeps: int = 100
    threshold: bool = False
    """Threshold values in (0, 1) at 0.5."""
    image_shape: ImageShape = None
    """For a .png of images that are not square."""
    seed: int = 0


@dataclass(frozen=True)
class Score(ModelOptions):
    """Compute the log-likelihood or squared error of each row, or score substitutions."""

    data: Positional[OptionalSource] = None
    """A data file, or a dataset name, which selects its test rows."""
    substitutions: Annotated[str | None, arg(metavar="SEQUENCE")] = None
    """Instead of DATA: compute the log-likelihood ratio of each substitution in this sequence."""
    out: OptionalOutput = None
    """A .npy, .csv, .tsv or .parquet file. Default: print CSV."""
    binarize: Literal["sample", "threshold"] = "sample"
    """For Bernoulli units with values in (0, 1): sample once with a fixed seed, or threshold."""
    max_temperatures: int = _MAX_TEMPERATURES
    """The maximum number of temperatures to estimate log Z, which shifts all scores equally."""
    seed: int = 0


@dataclass(frozen=True)
class Complete(ModelDataOptions):
    """Impute the missing values with valid ones. All other cells are unchanged."""

    out: Output
    """A .csv, .tsv, .parquet, .npy or .fasta file."""
    probabilities: bool = False
    """Write the probability of each category and the mean of each number."""
    draws: Count = None
    """Write this many samples per row instead of the most probable values."""
    sweeps: int = 100
    """The sweeps of each row's clamped chains, if the model is too large to enumerate."""
    seed: int = 0


@dataclass(frozen=True)
class Contacts(ModelOptions):
    """Rank pairs of sites by coupling strength, with the average-product correction."""

    data: Source
    """Rows that are typical of the model, such as its training data."""
    out: OptionalOutput = None
    """A .csv, .tsv or .parquet file, or a .npy or .png of the matrix. Default: print the list."""
    min_separation: Count = None
    """The minimum distance between the sites of a pair. Default: 5 for alignments, otherwise 1."""


@dataclass(frozen=True)
class Recommend(ModelOptions):
    """List each user's best unrated items, or predict ratings. Requires train --model ratings."""

    data: Positional[Annotated[str, arg(metavar="RATINGS")]]
    """The known ratings: the training data, and optionally newer ratings."""
    pairs: File = None
    """A table of users and items whose ratings to predict."""
    top: int = 10
    users: Annotated[tuple[str, ...], arg(metavar="ID [...]")] = ()
    """Default: all users."""
    min_ratings: int = 1
    """Recommend only items with at least this many ratings."""
    columns: RatingColumns = None
    out: OptionalOutput = None
    """A .csv, .tsv or .parquet file. Default: print the table."""


@dataclass(frozen=True)
class Report(ReaderOptions):
    """Write an HTML report on a run: learning curves, scores, features and sample diagnostics."""

    run: Positional[Annotated[Path, arg(metavar="RUN")]]
    """A run directory."""
    out: OptionalOutput = None
    """Default: RUN/report.html."""
    data: OptionalSource = None
    """The training data, if it has moved or the run was trained on data in memory."""
    test: OptionalSource = None
    """Held-out rows. Default: the run's test rows or, without any, its validation rows."""
    samples: int = 1000
    max_temperatures: int = 8000
    """The maximum number of temperatures of an annealing run."""
    image_shape: ImageShape = None
    """For images that are not square."""
    seed: int = 0
