"""Runs a study by its name, and writes its result as JSON, Markdown and a plot."""

import inspect
import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, NamedTuple

from matplotlib.figure import Figure  # not pyplot, which would take over the user's own figures

from lightning_swem.core.errors import InputError, interruptible, listing
from lightning_swem.core.escaping import code
from lightning_swem.core.files import atomic_write
from lightning_swem.core.options import check_options, plain
from lightning_swem.data.sources import name_of, open_source
from lightning_swem.data.tables import READING_HELP, Reading
from lightning_swem.runs.inputs import protect_inputs
from lightning_swem.runs.process import quiet_lightning
from lightning_swem.runs.recipes import find_recipe
from lightning_swem.runs.settings import DELIVERY, FLAGS
from lightning_swem.studies import swem, vlae
from lightning_swem.studies.lab import Json, Lab, Overrides


class Study(NamedTuple):
    measure: Callable[..., Json]  # takes a `Lab`; its other parameters are the study's own options
    describe: Callable[[Json], str]  # gives Markdown
    draw: Callable[[Json, Figure], None]


STUDIES = {
    "compare": Study(swem.measure_compare, swem.describe_compare, swem.draw_compare),
    "word-order": Study(swem.measure_word_order, swem.describe_word_order, swem.draw_word_order),
    "low-data": Study(swem.measure_low_data, swem.describe_low_data, swem.draw_low_data),
    "dimensions": Study(swem.measure_dimensions, swem.describe_dimensions, swem.draw_dimensions),
    "interpret": Study(swem.measure_interpret, swem.describe_interpret, swem.draw_interpret),
    "convergence": Study(vlae.measure_convergence, vlae.describe_convergence, vlae.draw_convergence),
    "information-loss": Study(
        vlae.measure_information_loss, vlae.describe_information_loss, vlae.draw_information_loss
    ),
    "clusters": Study(vlae.measure_clusters, vlae.describe_clusters, vlae.draw_clusters),
}
_TRAINING_OPTIONS = {"trainer", *(flag.name for flag in FLAGS)} - {*DELIVERY, "folds"}


def study(
    name: str,
    data: Any,
    *,
    output: str | os.PathLike[str] | None = None,
    seeds: int = 3,
    announce: Callable[[str], object] = lambda line: None,
    **options: Any,
) -> Json:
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
    measure = STUDIES[name].measure
    options = {key: plain(value) for key, value in options.items() if value is not None}
    own_options = {key: options.pop(key) for key in inspect.signature(measure).parameters if key in options}
    if unknown := sorted(options.keys() - _TRAINING_OPTIONS):
        raise InputError(f"The {name} study has no option {listing(unknown)}.")
    file_options: Overrides = {key: options.get(key) for key in READING_HELP}
    reading = Reading(**file_options, expected=tuple(options[key] for key in ("text", "label") if key in options))
    recipe = find_recipe(data)
    if recipe:
        options = {**recipe.settings, "paper": recipe.paper, **options}
    options["trainer"] = {"enable_progress_bar": False, **options.get("trainer", {})}

    paths = []
    if output is not None:
        paths = [Path(output, f"{name}.{suffix}") for suffix in ("json", "md", "png")]
    sources = protect_inputs([data, recipe and recipe.local_data(None)], options, *paths, recipe=recipe)
    if paths:
        _check_writable(paths[0].parent)
    if recipe:
        tables, data_name = recipe.open(None, reading)
    else:
        tables = open_source(data, reading=reading)
        data_name = name_of(data)

    lab = Lab(tables, options, seeds, announce)
    with quiet_lightning(), interruptible():
        findings = measure(lab, **own_options)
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
    if paths and lab.is_first_rank:
        _write(result, sources, *paths)
    return result


def _check_writable(folder: Path) -> None:
    existing = next(filter(Path.exists, [folder, *folder.absolute().parents]))
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise InputError(f"The study cannot be written to {folder}: {existing} is not a writable folder.") from error


def describe(result: Json) -> str:
    """Write a study's result as Markdown."""
    seeds = result["seeds"]
    vectors = code(result["vectors"]) if result["vectors"] else "no pretrained vectors"
    facts = f"The {result['preset']} preset, with {vectors}. "
    facts += f"Means over {len(seeds)} seeds, ± their standard deviation." if len(seeds) > 1 else f"Seed {seeds[0]}."
    if result["test_rows_held_out"]:
        facts += " Each seed is tested on its own held-out rows."
    body = STUDIES[result["study"]].describe(result)
    return f"# {result['study'].capitalize()}: {code(result['data'])}\n\n{facts}\n\n{body}"


def save_plot(result: Json, path: Path | IO[bytes]) -> None:
    figure = Figure(figsize=(7, 3.8), dpi=110, layout="constrained")
    STUDIES[result["study"]].draw(result, figure)
    figure.suptitle(f"{result['study'].capitalize()}: {result['data']}", parse_math=False)
    figure.savefig(path, format="png")


def _write(result: Json, sources: list[Path], record: Path, page: Path, plot: Path) -> None:
    """Write the three files, none more readable than the `sources`."""
    texts = {record: json.dumps(result, indent=1), page: f"{describe(result)}\n\n![The same as a plot]({plot.name})"}
    for path, text in texts.items():
        with atomic_write(path.resolve(), sources) as file:
            file.write(f"{text}\n".encode(errors="replace"))
    with atomic_write(plot.resolve(), sources) as file:
        save_plot(result, file)
