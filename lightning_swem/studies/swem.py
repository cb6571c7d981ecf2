"""The SWEM paper's studies: compare, word-order, low-data, dimensions and interpret."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np
import torch
from matplotlib.figure import Figure

from lightning_swem.core.errors import InputError
from lightning_swem.core.escaping import code, table
from lightning_swem.data.corpus import Corpus
from lightning_swem.modeling.model_config import ModelConfig
from lightning_swem.modeling.words import word_starts
from lightning_swem.runs.settings import Settings
from lightning_swem.studies.lab import (
    MODELS,
    Json,
    Lab,
    draw_curve,
    draw_rows,
    format_spread,
    score_title,
    spread,
    summarise,
)
from lightning_swem.text.ragged import Ragged

_FLIPS_SHOWN = 20
_CHARACTERS_SHOWN = 300
_MIN_STEPS = 30  # between two validations, in the low-data study
_PAPER_WIDTH = 300  # of the interpreted word vectors, unless there are pretrained ones to match
_WORDS_PER_DIMENSION = 10
_WORDS_OVERALL = 20
_DIMENSIONS_SHOWN = 12
# These two are in units of a table's root mean square. Otherwise a table of small values would pass for sparse.
_BIN_EDGES = np.linspace(-5.05, 5.05, 102)
_NEAR_ZERO = 0.1


def measure_compare(lab: Lab, encoders: Sequence[str] | None = None) -> Json:
    """Measure each encoder's scores, parameters and training time (tables 1, 2 and 4 to 6)."""
    if encoders is None:
        encoders = [name for name in MODELS if MODELS[name]["encoder"] != "vlae"]
        if lab.options.get("preset") == "paper":
            encoders.remove("swem")  # it would repeat one of the poolings
    results = {}
    for name, settings in lab.model_settings(encoders).items():
        _warm_up(lab, settings)
        records = []
        for seeded in lab.each_seed(settings):
            model, _, record = lab.train(name, seeded)
            records.append(record)
        results[name] = {
            "parameters": _count_parameters(model),
            "seconds": fmean(record["seconds"] for record in records),
            "seconds_per_epoch": fmean(record["seconds"] / record["epochs"] for record in records),
            **summarise(records),
        }
    return {"encoders": results}


def _warm_up(lab: Lab, settings: Settings) -> None:
    """Take one step on a few rows, so that no timed run pays for compiling kernels or for torch's lazy imports."""
    settings = replace(settings, train_rows=8, search=None, trainer={**settings.trainer, "max_steps": 1})
    if settings.encoder == "vlae":
        settings = replace(settings, clusters=1, code_size=1, codebook=None, autoencoder_steps=1)
    corpus = lab.corpus(settings)
    corpus.splits = {"train": corpus.splits["train"]}
    lab.train(None, settings, corpus)


def _count_parameters(model: torch.nn.Module) -> Json:
    """Count the parameters that compose words (table 1), and all outside the look-up tables (table 4)."""

    def count(*prefixes: str) -> int:
        return sum(weight.numel() for name, weight in model.named_parameters() if name.startswith(prefixes))

    tables = count("swem.embed_tokens.weight", "ngrams.weight", "lexicon.weight")
    return {"composition": count("swem.composition."), "without_tables": count("") - tables, "tables": tables}


def describe_compare(result: Json) -> str:
    first, *_ = result["encoders"].values()
    columns = {
        score_title(metric, split): (split, metric)
        for split in first
        if split.startswith("test")
        for metric in first[split]
    }
    header = ["Encoder", *columns, "Composing parameters", "All but tables", "Seconds", "Seconds an epoch"]
    rows = [
        [
            name,
            *(format_spread(encoder[split][metric]) for split, metric in columns.values()),
            f"{encoder['parameters']['composition']:,}",
            f"{encoder['parameters']['without_tables']:,}",
            f"{encoder['seconds']:.1f}",
            f"{encoder['seconds_per_epoch']:.2f}",
        ]
        for name, encoder in result["encoders"].items()
    ]
    return f"{table(header, rows)}\n\nSeconds are those of `Trainer.fit`: tokenizing, training and validation."


def draw_compare(result: Json, figure: Figure) -> None:
    encoders = result["encoders"]
    metric = result["metric"]
    scores, times = figure.subplots(1, 2, sharey=True, width_ratios=[3, 2])
    draw_rows(scores, {name: encoders[name]["test"][metric] for name in encoders}, metric)
    bars = times.barh(list(encoders), [encoder["seconds"] for encoder in encoders.values()], 0.5)
    times.bar_label(bars, fmt=" %.1f")
    times.set(xlabel="Training time (seconds)", xmargin=0.2)


class ShuffledCorpus(Corpus):
    """A corpus whose training texts have their words in one random order. Validation and test texts are unchanged."""

    def __init__(self, corpus: Corpus, seed: int) -> None:
        vars(self).update(vars(corpus))
        self._seed = seed

    def ids(self, name: str) -> Ragged:
        texts = super().ids(name)
        if name != "train":
            return texts
        config = ModelConfig(first_byte_id=self.tokenizer().first_byte_id)
        starts = word_starts(config, torch.tensor(texts.ids), torch.tensor(texts.offsets)).numpy()
        # The tokens of a word in byte fallback share one sort key, so they stay together.
        keys = np.random.default_rng(self._seed).random(len(starts))[starts.cumsum() - 1]
        text_indices = np.arange(len(texts)).repeat(np.diff(texts.offsets))
        return Ragged(texts.ids[np.lexsort((keys, text_indices))], texts.offsets)


def measure_word_order(lab: Lab) -> Json:
    """Measure what an encoder loses when it is trained on shuffled words (tables 7 and 8)."""
    settings = lab.settings(encoder="lstm")
    _require_word_order(settings)
    originals = []
    shuffles = []
    drops = []
    flipped: Counter[tuple] = Counter()  # for each (text, pair, label), the seeds under which it turned wrong
    for seeded in lab.each_seed(settings):
        original = lab.train(f"{settings.encoder} on original words", seeded)
        corpus = ShuffledCorpus(lab.corpus(seeded), seeded.seed)
        shuffled = lab.train(f"{settings.encoder} on shuffled words", seeded, corpus)
        truths, predictions = original.outcomes()
        was_right = predictions == truths
        is_right = np.equal(*shuffled.outcomes())
        to_wrong = np.flatnonzero(was_right & ~is_right).tolist()
        flips = {"to_wrong": len(to_wrong), "to_right": int(sum(is_right & ~was_right))}

        originals.append(original.record)
        shuffles.append(shuffled.record | {"flips": flips})
        drops.append(original.record["scores"]["test"][lab.metric] - shuffled.record["scores"]["test"][lab.metric])
        test = corpus.splits["test"]
        rows = ((test.texts[row], test.pairs and test.pairs[row], corpus.classes()[truths[row]]) for row in to_wrong)
        flipped.update(dict.fromkeys(rows, 1))  # a repeated row counts once
    return {
        "encoder": settings.encoder,
        "original": summarise(originals),
        "shuffled": summarise(shuffles),
        "drop": spread(drops),
        "flipped": [
            {"text": text, **({} if pair is None else {"text_pair": pair}), "label": label, "seeds": seeds}
            for (text, pair, label), seeds in flipped.most_common()
        ],
    }


def _require_word_order(settings: Settings) -> None:
    # By default, SWEM has word n-grams and VLAE has none.
    unordered = {"swem": (0, 1), "vlae": (None, 0, 1)}
    if settings.pooling != "hier" and settings.ngram_order in unordered.get(settings.encoder, ()):
        raise InputError(
            f"This {settings.encoder.upper()} ignores word order already; choose lstm, cnn, hier pooling or n-grams."
        )


def describe_word_order(result: Json) -> str:
    metric = result["metric"]
    header = ["Encoder", score_title(metric), "Trained on shuffled words", "Drop"]
    scores = result["original"]["test"][metric], result["shuffled"]["test"][metric], result["drop"]
    runs = result["shuffled"]["runs"]
    to_wrong, to_right = (fmean(run["flips"][key] for run in runs) for key in ("to_wrong", "to_right"))
    sections = [
        table(header, [[result["encoder"], *map(format_spread, scores)]]),
        f"On average, shuffling turned {to_wrong:.0f} test rows wrong and {to_right:.0f} right. Any two runs disagree "
        "on some rows, so those that turn wrong under several seeds say most. The JSON lists them all.",
    ]
    rows = [
        [code(str(row["label"])), row["seeds"], " / ".join(_quote(row[key]) for key in row if key.startswith("text"))]
        for row in result["flipped"][:_FLIPS_SHOWN]
    ]
    if rows:
        sections.append(table(["Label", "Seeds", "Turned wrong"], rows))
    return "\n\n".join(sections)


def _quote(text: str) -> str:
    start = code("".join(character if character.isprintable() else " " for character in text[:_CHARACTERS_SHOWN]))
    return f"{start} ..." if len(text) > _CHARACTERS_SHOWN else start


def draw_word_order(result: Json, figure: Figure) -> None:
    metric = result["metric"]
    axes = figure.add_subplot(ylabel=f"{result['encoder']} trained on")
    draw_rows(axes, {f"{order} words": result[order]["test"][metric] for order in ("original", "shuffled")}, metric)


def measure_low_data(
    lab: Lab,
    encoders: Sequence[str] = ("swem", "cnn", "lstm"),
    fractions: Sequence[float] = (0.001, 0.002, 0.006, 0.01, 0.1, 1.0),
) -> Json:
    """Measure each encoder on a growing share of the training rows (figure 2)."""
    curves = {}
    for name, settings in lab.model_settings(encoders).items():
        rows = len(lab.corpus(settings).splits["train"])
        curve = []
        for fraction in sorted(set(map(float, fractions))):
            summary = lab.repeat(f"{name} on {100 * fraction:g}%", _limit_rows(settings, round(fraction * rows) or 1))
            curve.append({"fraction": fraction, **summary})
        curves[name] = curve
    return {"encoders": curves}


def _limit_rows(settings: Settings, rows: int) -> Settings:
    """Train on so many rows. The paper's batch size and epochs would leave too few steps, so they are scaled."""
    settings = replace(settings, train_rows=rows)
    if not {"batch_size", "epochs"} <= set(settings.from_preset) or not (settings.batch_size and settings.epochs):
        return settings
    batch_size = min(settings.batch_size, max(8, rows // _MIN_STEPS))
    interval = math.ceil(_MIN_STEPS / math.ceil(rows / batch_size))  # in epochs
    trainer = {"check_val_every_n_epoch": interval, **settings.trainer}
    return replace(settings, batch_size=batch_size, epochs=settings.epochs * interval, trainer=trainer)


def low_data_table(result: Json) -> str:
    rows = []
    for points in zip(*result["encoders"].values(), strict=True):
        scores = [format_spread(point["test"][result["metric"]]) for point in points]
        rows.append([f"{100 * points[0]['fraction']:g}%", f"{points[0]['runs'][0]['training_rows']:,}", *scores])
    return table(["Share", "Rows", *result["encoders"]], rows)


def describe_low_data(result: Json) -> str:
    return (
        f"{score_title(result['metric'])}:\n\n{low_data_table(result)}\n\n"
        "Each share holds every class. The validation rows, which choose the epoch, are not reduced."
    )


def draw_low_data(result: Json, figure: Figure) -> None:
    metric = result["metric"]
    axes = figure.add_subplot(xlabel="Share of the training rows (%)", ylabel=score_title(metric))
    for name, curve in result["encoders"].items():
        draw_curve(axes, {100 * point["fraction"]: point["test"][metric] for point in curve}, name)


def measure_dimensions(lab: Lab, dimensions: Sequence[int] = (3, 10, 30, 100, 300, 1000)) -> Json:
    """Measure the scores against the width of randomly initialised word vectors (table 9)."""
    lab.refuse("embedding_dim", because="it tries several; list them with --dimensions")
    if str(lab.options.get("vectors", "none")).lower() != "none":
        lab.refuse("vectors", because="it starts from random ones")
    lab.options["vectors"] = "none"
    settings = lab.settings(ngram_order=0)  # the sparse n-gram channel would hide what narrow vectors lose
    curve = [
        {"width": width, **lab.repeat(f"{width} dimensions", replace(settings, embedding_dim=width))}
        for width in sorted(set(map(int, dimensions)))
    ]
    return {"dimensions": curve}


def describe_dimensions(result: Json) -> str:
    rows = [[f"{point['width']:,}", format_spread(point["test"][result["metric"]])] for point in result["dimensions"]]
    return table(["Dimensions", score_title(result["metric"])], rows)


def draw_dimensions(result: Json, figure: Figure) -> None:
    metric = result["metric"]
    axes = figure.add_subplot(xlabel="Dimensions of a word vector", ylabel=score_title(metric))
    draw_curve(axes, {point["width"]: point["test"][metric] for point in result["dimensions"]})


def measure_interpret(lab: Lab) -> Json:
    """Measure what SWEM-max learns in word vectors that start from U[0, 0.001] (table 3, and figures 1 and 3)."""
    required = MODELS["swem-max"] | {"embedding_mode": "finetune"}
    conflicts = [name for name, value in required.items() if lab.options.get(name, value) != value]
    lab.refuse(*conflicts, "search", because="it looks into one SWEM-max that is trained from scratch")
    lab.seeds = 1
    settings = lab.settings(**required)
    vectors = lab.materials.vectors
    width = settings.embedding_dim or (vectors.width if vectors else _PAPER_WIDTH)

    from lightning.pytorch.callbacks import LambdaCallback

    start = LambdaCallback(on_fit_start=lambda _, module: module.model.swem.embed_tokens.weight.data.uniform_(0, 0.001))
    settings = replace(settings, vectors="none", embedding_dim=width)
    model, corpus, record = lab.train("swem-max", settings, callbacks=[start])

    tokenizer = corpus.tokenizer()
    seen = np.setdiff1d(corpus.word_ids("train").ids, tokenizer.unknown_id)
    words = np.array(tokenizer.words, object)[seen]
    learned = model.swem.embed_tokens.weight.detach().float().numpy()[seen]  # (words, width)
    values = {"learned": _distribution(learned)}
    if vectors:
        rows = vectors.find(words.tolist())
        if rows.max() >= 0:
            values["pretrained"] = _distribution(vectors.table[rows[rows >= 0]])

    counts = _counts_by_class(corpus)[seen]
    dimensions = []
    for dimension, column in enumerate(learned.T):
        top = np.argsort(-column, kind="stable")[:_WORDS_PER_DIMENSION]
        shares = (counts[top] / counts[top].sum(1, keepdims=True)).mean(0)  # (classes,)
        dimensions.append(
            {
                "dimension": dimension,
                "words": words[top].tolist(),
                "class": corpus.classes()[shares.argmax()],
                "share": round(float(shares.max()), 4),
            }
        )
    top = np.argsort(-learned.sum(1), kind="stable")[:_WORDS_OVERALL]
    return {**summarise([record]), "values": values, "top_words": words[top].tolist(), "dimensions": dimensions}


def _distribution(vectors: np.ndarray) -> Json:
    scale = math.sqrt(np.mean(vectors**2)) or 1.0
    values = vectors / scale
    return {
        "words": len(values),
        "root_mean_square": scale,
        "near_zero": float(np.mean(abs(values) < _NEAR_ZERO)),
        "bin_edges": _BIN_EDGES.round(2).tolist(),
        "counts": np.histogram(values, _BIN_EDGES)[0].tolist(),
        "beyond_bins": int(np.sum(abs(values) > _BIN_EDGES[-1])),
    }


def _counts_by_class(corpus: Corpus) -> np.ndarray:
    """Return (vocabulary, classes): how often each token occurs in the training rows of each class."""
    texts = corpus.word_ids("train")
    row_classes = np.asarray(corpus.targets("train").values)
    text_classes = row_classes.repeat(len(texts) // len(row_classes))  # a pair has two texts
    counts = np.zeros((corpus.tokenizer().vocab_size, len(corpus.classes())), np.int32)
    np.add.at(counts, (texts.ids, text_classes.repeat(np.diff(texts.offsets))), 1)
    return counts


def describe_interpret(result: Json) -> str:
    rows = [
        [name, f"{values['words']:,}", f"{values['root_mean_square']:.3f}", f"{values['near_zero']:.1%}"]
        for name, values in result["values"].items()
    ]
    sections = [
        f"{score_title(result['metric'])}: {format_spread(result['test'][result['metric']])}.",
        table(["Vectors", "Words", "Root mean square", "Values within a tenth of that from zero"], rows),
    ]
    if "pretrained" not in result["values"]:
        sections.append("Pass `--vectors` to compare with pretrained ones.")
    dimensions = sorted(result["dimensions"], key=lambda dimension: -dimension["share"])
    clearest: Json = {}  # a row for each class
    for dimension in dimensions:
        label = str(dimension["class"])
        words = " ".join(map(code, dimension["words"]))
        clearest.setdefault(label, [dimension["dimension"], code(label), f"{dimension['share']:.0%}", words])
    mean_share = fmean(dimension["share"] for dimension in dimensions)
    sections += [
        f"A dimension's top words fall in one class {mean_share:.0%} of the time, on average over "
        f"{len(dimensions)} dimensions. The clearest dimension of each class:",
        table(["Dimension", "Class", "Share", "Top words"], list(clearest.values())[:_DIMENSIONS_SHOWN]),
        f"The words with the largest sums: {' '.join(map(code, result['top_words']))}",
    ]
    return "\n\n".join(sections)


def draw_interpret(result: Json, figure: Figure) -> None:
    axes = figure.add_subplot(xlabel="Value, over its table's root mean square", ylabel="Share of values (%)")
    for name, values in result["values"].items():
        shares = 100 * np.array(values["counts"]) / (sum(values["counts"]) + values["beyond_bins"])
        axes.stairs(shares, values["bin_edges"], fill=True, alpha=0.6, label=name)
    axes.legend()
