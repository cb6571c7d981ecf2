"""Declares each command's arguments in `NAME_flags`, whose docstring is the command's description."""

from argparse import SUPPRESS, BooleanOptionalAction, _ActionsContainer
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lightning_swem.cli.console import Parser
from lightning_swem.core.options import CHOICES
from lightning_swem.data.tables import COLUMN_HELP, READING_HELP

STANDARD_INPUT = "-"
TRAINER = "--trainer."
MEGABYTES = 2  # the default size of a compressed folder
_FORMATS = "a name that ends in .json, .csv or .tsv gives that format"
_REVISION = "its branch, tag or commit on the Hub (default: main)"
_AUDIT_SETTINGS = """text label text_pair task label_separator weight class_weights group positive_label
    format separator encoding header sheet vectors tokenizer keep_case drop normalize char_ngrams ngram_order
    pair_features epochs batch_size seed time day_first features hierarchy"""


def _add(parser: _ActionsContainer, name: str, metavar: str, text: str, kind: Callable = str, **options: Any) -> None:
    """Add an argument that takes a value of this `kind`. A default is shown in its help."""
    if options.get("default") not in (None, "", [], STANDARD_INPUT):
        text += " (default: %(default)s)"
    parser.add_argument(name, metavar=metavar, help=text, type=kind, **options)


def _add_switch(parser: _ActionsContainer, name: str, text: str) -> None:
    parser.add_argument(name, action="store_true", help=text)


def _add_option(parser: _ActionsContainer, name: str, text: str, kind: Callable = str) -> None:
    """Add the flag for a field of `Settings` or `Reading`."""
    flag = "--" + name.replace("_", "-")
    if kind is bool:
        parser.add_argument(flag, action=BooleanOptionalAction, help=text)
    elif name in CHOICES:
        parser.add_argument(flag, choices=CHOICES[name], help=text)
    else:
        metavars = {"int": "N", "float": "X", "str": "NAME", "numbers": "X,X"}
        _add(parser, flag, metavars.get(kind.__name__, "N,N"), text, kind)


# The commands that train


def _add_settings(parser: Parser, takes: Callable[[str], bool] = bool) -> None:
    """Add a flag for each setting that the command `takes`. The Trainer's flags are set aside, as `trainer`."""
    from lightning_swem.config.options import GROUPS
    from lightning_swem.runs.settings import FLAGS

    parser.add_argument("--help-all", action="help", help="also show the options of VLAE, the CNN and the LSTM")
    parser.epilog = "--trainer.NAME VALUE sets any argument of lightning.Trainer, as in --trainer.devices 2."
    sections = {group: parser.add_argument_group(group.title) for group in GROUPS}
    for spec in FLAGS:
        group = spec.metadata["group"]
        is_hidden = group.is_hidden and "--help-all" not in parser.arguments
        if takes(spec.name):
            text = SUPPRESS if is_hidden else spec.metadata["help"]
            _add_option(sections[group], spec.name, text, spec.metadata["type"])

    trainer_flags = []
    appended = Counter[str]()  # `callbacks+` starts another callback, whose arguments may be the last one's again
    waiting = iter(parser.arguments)
    parser.arguments = []
    for argument in waiting:
        if not argument.startswith(TRAINER):
            parser.arguments.append(argument)
            continue
        flag, equals, value = argument.partition("=")
        if not equals:
            value = next(waiting, "")
        owner = ".".join(flag.rstrip("+").split(".")[:2])
        if flag.endswith("+"):
            appended[owner] += 1
        else:
            parser.refuse_conflict(flag, value, scope=appended[owner] if flag != owner else 0)
        trainer_flags.append(f"{flag}={value}")
    parser.set_defaults(trainer=trainer_flags)


def train_flags(parser: Parser) -> None:
    """Train a classifier on labelled texts, or a VLAE embedder on unlabeled ones, and save it as a model folder."""
    parser.usage = "%(prog)s [DATA ...] --output DIR [options]"
    _add(
        parser,
        "data",
        "DATA",
        "files or a glob; a folder of train, validation and test files, or with a folder for each class; or a Hub id",
        nargs="*",
    )
    _add(parser, "--output", "DIR", "the model folder to write", required=True)
    _add_settings(parser)


def recipe_flags(parser: Parser, default_data: str) -> None:
    parser.usage = "%(prog)s [options]"
    _add(parser, "--data", "DIR", f"the data (default: {default_data})")
    _add(parser, "--output", "DIR", "the model's folder", default="out")
    _add_settings(parser)


def run_flags(parser: Parser) -> None:
    """Run a recipe: a dataset with the choices made for it."""
    from lightning_swem.runs.recipes import recipe_files

    _add(parser, "recipe", "RECIPE", f"a Python file, or one of: {', '.join(recipe_files())}")
    parser.epilog = "Options after RECIPE go to the recipe; --help there lists them."
    parser.set_defaults(options=parser.arguments[1:])
    del parser.arguments[1:]


def study_flags(parser: Parser) -> None:
    """Run one of the papers' studies, and write JSON, a table and a plot."""
    from lightning_swem.config.options import numbers, whole_numbers
    from lightning_swem.runs.settings import DELIVERY, TEACHER_SETTINGS

    parser.usage = "%(prog)s NAME DATA [options]"
    _add(parser, "name", "NAME", "%(choices)s", choices=CHOICES["study"])
    _add(parser, "data", "DATA", "any data that `train` takes, or a recipe's name or file")
    _add(parser, "--output", "DIR", "for NAME.json, .md and .png", default="out")
    _add(parser, "--seeds", "N", "runs of each model", int, default=3)
    _add(
        parser,
        "--encoders",
        "NAME,NAME",
        "for compare, low-data and convergence: "
        "swem-aver, swem-max, swem-concat, swem-hier, swem (the default), cnn, lstm, vlae, avg-small, avg-large",
    )
    _add(parser, "--fractions", "X,X", "for low-data (default: 0.001 to 1)", numbers)
    _add(parser, "--dimensions", "N,N", "for dimensions (default: 3 to 1000)", whole_numbers)
    _add_settings(parser, lambda name: name not in ("folds", "refit", *TEACHER_SETTINGS, *DELIVERY))


def audit_flags(parser: Parser) -> None:
    """List the rows whose labels are probably wrong."""
    parser.usage = "%(prog)s DATA [options]"
    _add(parser, "data", "DATA", "labelled files, or the train split of a folder or Hub dataset", nargs="+")
    _add(parser, "--folds", "N", "parts, each judged by a model of the others", int, default=5, dest="fold_count")
    _add(parser, "--rows", "N", "list only the N most probable mistakes", int)
    _add_output(parser, _FORMATS)
    _add_settings(parser, lambda name: name in _AUDIT_SETTINGS.split())


# The commands that score


def _add_model(parser: Parser) -> None:
    _add(parser, "model", "MODEL", "a model folder or fastText's .bin or .ftz, or a Hub id")
    _add(parser, "--revision", "NAME", _REVISION)


def _add_threads(parser: Parser) -> None:
    _add(parser, "--threads", "N", "the most threads to use (default: OMP_NUM_THREADS, or every core)", int)


def _add_text_columns(parser: Parser, takes_pairs: bool = True) -> None:
    _add(parser, "--text", "NAME", COLUMN_HELP["text"].replace("text, or", "as in training, or"))
    if takes_pairs:
        _add(parser, "--text-pair", "NAME", "for a pair model, the second text's column")


def _add_scoring(parser: Parser, takes_pairs: bool = True) -> None:
    _add_model(parser)
    _add_text_columns(parser, takes_pairs)
    _add_threads(parser)
    for name, text in READING_HELP.items():
        _add_option(parser, name, text, bool if name == "header" else str)


def _add_output(parser: Parser, formats: str) -> None:
    _add(parser, "--output", "FILE", f"in place of standard output; {formats}", Path)


def _add_unlabelled_input(parser: Parser, formats: str, takes_pairs: bool = True) -> None:
    _add_scoring(parser, takes_pairs)
    _add(
        parser,
        "data",
        "FILE",
        "a table in any format that train reads, or a text on each line; or several, or a glob "
        "(default: lines of standard input, each answered as it comes)",
        nargs="*",
        default=STANDARD_INPUT,
    )
    _add(parser, "--id", "NAME", "a column to copy into each result")
    _add_output(parser, formats)


def _add_labelled_input(parser: Parser) -> None:
    _add_scoring(parser)
    _add(parser, "data", "DATA", "labelled files, or a folder or Hub dataset with a test split", nargs="+")
    _add(parser, "--label", "NAME", "the label column (default: as in training, or a guess)")
    _add(parser, "--label-separator", "NAME", COLUMN_HELP["label_separator"])


def _add_threshold(parser: Parser) -> None:
    either = parser.add_mutually_exclusive_group()
    _add(either, "--threshold", "X", "abstain below this probability", float)
    _add(either, "--precision", "X", "take the threshold that promises this, with 90%% confidence", float)


def evaluate_flags(parser: Parser) -> None:
    """Measure a model on labelled texts: its scores, each class's, its worst confusions, and what thresholds do."""
    _add_labelled_input(parser)
    _add(parser, "--positive-label", "NAME", "the class for F1 and ranking (default: the model's)")
    _add(parser, "--group", "NAME", "a column of related rows, for the intervals; --positive-label ranks them")
    _add_threshold(parser)
    _add(parser, "--plot", "FILE", "draw the confusions, and precision against coverage, as .png, .svg or .pdf", Path)
    _add(parser, "--errors", "FILE", f"write the rows that the model got wrong, as JSON lines; {_FORMATS}", Path)
    _add(parser, "--by", "NAME", "a column, for the scores on each of its values")
    _add(parser, "--baseline", "MODEL", "another model, to compare with on the same rows")
    _add(parser, "--report", "FILE", "write all that as one .html page", Path)
    _add_switch(parser, "--json", "print one JSON object")


def predict_flags(parser: Parser) -> None:
    """Label texts: one JSON line for each row, with its "label" and "score"."""
    _add_unlabelled_input(parser, _FORMATS)
    _add_threshold(parser)
    _add(parser, "--top-k", "N", 'add the N most probable labels, as "top"', int)
    _add_switch(parser, "--csv", "write CSV rather than JSON lines")


def explain_flags(parser: Parser) -> None:
    """Show the words that drove each decision: in colour on a terminal, as a list, as JSON lines or as an HTML page."""
    _add_unlabelled_input(parser, "a name that ends in .html or .jsonl gives that format")
    _add(parser, "--for-label", "NAME", "the label to explain (default: the most probable)")
    _add(parser, "--count", "N", "words to list on each side", int, default=5)
    either = parser.add_mutually_exclusive_group()
    _add_switch(either, "--html", "write a page")
    _add_switch(either, "--json", 'write a line for each row, with all its "words"')
    parser.epilog = "In place of FILE, give a text to have just that explained."


def embed_flags(parser: Parser) -> None:
    """Turn texts into vectors: one JSON line for each row, with its "embedding"."""
    _add_unlabelled_input(parser, "a name that ends in .json gives one list", takes_pairs=False)


def clusters_flags(parser: Parser) -> None:
    """Print the typical words of each cluster of a VLAE model."""
    _add_model(parser)
    _add(parser, "--count", "N", "words for each cluster", int, default=10)


def suggest_flags(parser: Parser) -> None:
    """List the rows most worth labelling next."""
    _add_unlabelled_input(parser, _FORMATS)
    _add(parser, "--rows", "N", "how many to list", int, default=100)
    _add(parser, "--seed", "N", "seeds the choice", int, default=0)


def calibrate_flags(parser: Parser) -> None:
    """Fit a model's probabilities and thresholds again, on a clean file."""
    _add_labelled_input(parser)
    _add(parser, "--group", "NAME", "a column of related rows, which count for less towards a promise of --precision")
    _add(parser, "--output", "DIR", "the model folder to write (default: MODEL itself)", Path)


def filter_flags(parser: Parser) -> None:
    """Score a corpus of shards, and keep the rows that pass."""
    _add_model(parser)
    _add(parser, "inputs", "INPUT", "a file, glob or folder of JSON Lines, plain lines or Parquet", nargs="+")
    _add(parser, "--output", "DIR", "the folder for the new shards", Path, required=True)
    _add(
        parser,
        "--keep",
        "LABEL",
        "add this label's probability, in place of the top label; repeat it for that of any of several",
        action="append",
        default=[],
    )
    _add(parser, "--min-score", "P", "drop the rows whose score is below this", float)
    _add(parser, "--workers", "N", "cores to use (default: all)", int)
    _add_text_columns(parser)
    _add(parser, "--prefix", "TEXT", "to put before the added columns' names", default="")
    parser.set_defaults(threads=1)  # of the model; the workers start their own


def serve_flags(parser: Parser) -> None:
    """Answer requests over HTTP, in Hugging Face's protocol for text classification."""
    _add_model(parser)
    _add(parser, "--host", "HOST", "the address to listen on", default="127.0.0.1")
    _add(parser, "--port", "PORT", "its port, or 0 for any free one", int, default=8000)
    _add_threads(parser)
    parser.epilog = 'POST / takes {"inputs": "a text"} or a list of texts. GET /health answers once the model is ready.'


# The commands that convert or upload a model


def import_flags(parser: Parser) -> None:
    """Write a fastText model as a model folder."""
    _add(parser, "model", "MODEL", "a supervised .bin or .ftz, a file of save_model's, or a Hub id that holds one")
    _add(parser, "--output", "DIR", "the model folder to write", Path, required=True)
    _add(parser, "--revision", "NAME", _REVISION)


def export_flags(parser: Parser) -> None:
    """Write a model as an ONNX graph, or as a compressed folder."""
    _add_model(parser)
    either = parser.add_mutually_exclusive_group(required=True)
    _add_switch(either, "--onnx", "a graph from token ids to logits and vectors")
    _add_switch(either, "--compress", "a model folder with pruned and quantised tables")
    _add(parser, "--megabytes", "X", f"the most that the compressed folder may take (default: {MEGABYTES})", float)
    _add(
        parser,
        "--output",
        "PATH",
        "for --onnx, a .onnx file, or a folder that JavaScript can load too (default: the model's own); "
        "for --compress, a folder (default: MODEL-compressed)",
        Path,
    )


def push_flags(parser: Parser) -> None:
    """Upload a model folder to the Hugging Face Hub, in one commit."""
    _add(parser, "folder", "DIR", "a model folder", Path)
    _add(parser, "repo_id", "USER/NAME", "the repository, which is created if need be")
    either = parser.add_mutually_exclusive_group()
    _add_switch(either, "--public", "make a new repository public (default: private)")
    _add_switch(either, "--private", "push only to a private repository")
    _add(parser, "--revision", "NAME", "the branch, which is created if need be (default: main)")
    parser.epilog = "The token comes from HF_TOKEN, or from `hf auth login`."
