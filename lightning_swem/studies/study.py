"""Running a study by its name, and writing what it found."""

import inspect
import json
import os
import tempfile
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import IO, Any

from matplotlib.figure import Figure  # not pyplot, which would take over the user's own figures

from lightning_swem.artifact.markdown import code
from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.files import replacing
from lightning_swem.core.interruptions import interruptible
from lightning_swem.core.options import CHOICES, check_options, plain
from lightning_swem.data.sources import name_of, open_source
from lightning_swem.data.tables import READING_HELP, Reading
from lightning_swem.runs.inputs import local_data, protect_inputs
from lightning_swem.runs.quiet import quiet_lightning
from lightning_swem.runs.recipes import find_recipe
from lightning_swem.runs.settings import DELIVERY, FLAGS
from lightning_swem.studies.lab import Lab

# Each file has `measure`, `describe` and `draw`.
STUDIES = {name: import_module(f"lightning_swem.studies.{name.replace('-', '_')}") for name in CHOICES["study"]}
_SETTINGS = {"trainer", *(spec.name for spec in FLAGS)} - {*DELIVERY, "folds"}


def study(
    name: str,
    data: Any,
    *,
    output: str | os.PathLike[str] | None = None,
    seeds: int = 3,
    announce: Callable[[str], object] = lambda line: None,
    **options: Any,
) -> dict[str, Any]:
    """Run one of the papers' studies, and return what its JSON file holds.

    Args:
        name: "compare", "word-order", "low-data", "dimensions" or "interpret"; or, of VLAE, "information-loss",
            "clusters" or "convergence".
        data: Any source of `TextDataModule`; or a `Recipe`, its file or its name. Without a test split, each seed holds
            out a tenth of the rows.
        output: A folder to write NAME.json, NAME.md and NAME.png into.
        seeds: How many times to train each model. "interpret" trains one.
        announce: Is called with a line about each finished run.
        **options: The flags of `lightning-swem study`, with underscores, and `trainer`, a dict of Trainer arguments.
    """
    check_options({"study": name, "seeds": seeds} | {key: options.get(key) for key in ("fractions", "dimensions")})
    options = {key: plain(value) for key, value in options.items() if value is not None}
    own = {key: options.pop(key) for key in inspect.signature(STUDIES[name].measure).parameters.keys() & options.keys()}
    if unknown := sorted(options.keys() - _SETTINGS):
        raise InputError(f"The {name} study has no option {listing(unknown)}.")
    said: dict[str, Any] = {key: options.get(key) for key in READING_HELP}
    reading = Reading(**said, expected=tuple(options[key] for key in ("text", "label") if key in options))
    if recipe := find_recipe(data):
        options = {**recipe.settings, "paper": recipe.paper, **options}
    outputs = [] if output is None else [Path(output, f"{name}{suffix}") for suffix in (".json", ".md", ".png")]
    sources = protect_inputs([data, recipe and local_data(recipe, None)], options, *outputs, recipe=recipe)
    if output is not None:
        _check_writable(Path(output))
    tables, data_name = recipe.open(None, reading) if recipe else (open_source(data, reading=reading), name_of(data))

    lab = Lab(tables, options, seeds, announce)
    with quiet_lightning(), interruptible():
        findings = STUDIES[name].measure(lab, **own)
    result = {
        "study": name,
        "data": data_name,
        "rows": {split: len(rows) for split, rows in lab.materials.splits.items()},
        "test_rows_held_out": not lab.has_test_split,
        "preset": options.get("preset", "default"),
        "vectors": lab.materials.vectors_name,
        "seeds": [options.get("seed", 0) + offset for offset in range(lab.seeds)],
        "metric": lab.metric,
        **findings,
    }
    if output is not None and lab.is_first_rank:
        _write(result, sources, *outputs)
    return result


def _check_writable(folder: Path) -> None:
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise InputError(f"The study cannot be written to {folder}: {existing} is not a writable folder.") from error


def describe(result: dict[str, Any]) -> str:
    """The result as Markdown."""
    seeds, vectors = result["seeds"], code(result["vectors"]) if result["vectors"] else "no pretrained vectors"
    facts = [
        f"The {result['preset']} preset, with {vectors}.",
        f"Means over {len(seeds)} seeds, ± their standard deviation." if len(seeds) > 1 else f"Seed {seeds[0]}.",
        *(["Each seed is tested on its own held-out rows."] if result["test_rows_held_out"] else []),
    ]
    title = f"# {result['study'].capitalize()}: {code(result['data'])}"
    return "\n\n".join([title, " ".join(facts), STUDIES[result["study"]].describe(result)])


def save_plot(result: dict[str, Any], path: Path | IO[bytes]) -> None:
    figure = Figure(figsize=(7, 3.8), dpi=110, layout="constrained")
    STUDIES[result["study"]].draw(result, figure)
    figure.suptitle(f"{result['study'].capitalize()}: {result['data']}", parse_math=False)
    figure.savefig(path, format="png")


def _write(result: dict[str, Any], sources: list[Path], record: Path, page: Path, plot: Path) -> None:
    texts = {record: json.dumps(result, indent=1), page: f"{describe(result)}\n\n![The same as a plot]({plot.name})"}
    for path, text in texts.items():
        with replacing(path.resolve(), sources) as file:
            file.write(f"{text}\n".encode(errors="replace"))
    with replacing(plot.resolve(), sources) as file:
        save_plot(result, file)
