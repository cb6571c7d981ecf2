"""Judge the SWEM paper's claims by the stored results."""

from collections.abc import Iterable
from statistics import fmean

from benchmarks.page import published
from benchmarks.stored import JsonObject, percent, study

MARGIN = 1.0  # points; about what seeds and test rows move a difference by
Row = tuple[str, str, str]  # the claim, the verdict, and what was measured


def verdict(outcomes: dict[str, str]) -> str:
    """Sum up each dataset's outcome: "held", "too close" or "did not hold"."""
    kinds = [kind for kind in ("held", "too close", "did not hold") if kind in outcomes.values()]
    if len(kinds) == 1:
        return kinds[0].capitalize()
    parts = (f"{kind} on {', '.join(name for name in outcomes if outcomes[name] == kind)}" for kind in kinds)
    return "; ".join(parts).capitalize()


def ahead(lead: float) -> str:
    if abs(lead) < MARGIN:
        return "too close"
    return holds(lead > 0)


def holds(condition: bool) -> str:
    return "held" if condition else "did not hold"


def _signed(values: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:+.1f}" for name, value in values.items())


def _selected_score(results: JsonObject, names: Iterable[str], metric: str) -> float:
    """Return the test score of the model that is best on validation."""
    best = max(names, key=lambda name: fmean(run["scores"]["validation"][metric] for run in results[name]["runs"]))
    return percent(results[best], metric)


def _leads(recipes: Iterable[str], ours: Iterable[str], rivals: Iterable[str]) -> dict[str, float]:
    leads = {}
    for recipe in recipes:
        result = study(f"compare-{recipe}")
        our_score = _selected_score(result["encoders"], ours, result["metric"])
        leads[recipe] = our_score - _selected_score(result["encoders"], rivals, result["metric"])
    return leads


def _accuracy(compared: list[str]) -> list[Row]:
    rows = []
    for claim, recipes, judge in (
        ("SWEM beats the CNN and LSTM on topics", ["yahoo", "ag_news"], ahead),
        ("They beat SWEM on sentiment", ["yelp", "sst2"], lambda lead: ahead(-lead)),
        ("SWEM beats them on entailment and paraphrase", ["snli", "msrp"], ahead),
        ("SWEM is level with them on question types", ["trec"], lambda lead: holds(abs(lead) < MARGIN)),
    ):
        leads = _leads(recipes, published.SWEMS, ["cnn", "lstm"])
        rows.append((claim, verdict({name: judge(leads[name]) for name in leads}), f"SWEM's lead: {_signed(leads)}"))
    leads = _leads(compared, ["swem-concat"], ["swem-aver", "swem-max"])
    wins = sum(lead > 0 for lead in leads.values())
    measured = f"Best on {wins} of {len(leads)} sets, with a mean lead of {fmean(leads.values()):+.1f}"
    return [*rows, ("Concat is usually the best pooling", holds(wins > len(leads) / 2).capitalize(), measured)]


def _costs() -> list[Row]:
    encoders = study("compare-yahoo")["encoders"]
    sizes = {name: encoder["parameters"]["without_tables"] for name, encoder in encoders.items()}
    times = {name: encoder["seconds"] for name, encoder in encoders.items()}
    rows = []
    for claim, values, minimum_ratio in (
        ("SWEM has an order of magnitude fewer parameters, embeddings aside", sizes, 8),  # 8.9 in the paper
        ("SWEM trains in a fraction of the time", times, 2),
    ):
        cnn, lstm = (values[name] / values["swem-concat"] for name in ("cnn", "lstm"))
        measured = f"Against SWEM-concat on yahoo: CNN {cnn:.1f} times, LSTM {lstm:.1f} times"
        rows.append((claim, holds(min(cnn, lstm) >= minimum_ratio).capitalize(), measured))
    return rows


def _word_order() -> list[Row]:
    drops = {name: 100 * study(f"word-order-{name}")["drop"]["mean"] for name in published.WORD_ORDER}
    yelp = drops.pop("yelp")
    small = verdict({name: holds(drop < MARGIN) for name, drop in drops.items()})
    return [
        ("Word order matters for sentiment", ahead(yelp).capitalize(), f"The LSTM's drop: yelp {yelp:+.1f}"),
        ("It does not for topics or entailment", small, f"The LSTM's drop: {_signed(drops)}"),
    ]


def smallest_published_size(recipe: str) -> JsonObject:
    """Return each encoder's point of the low-data study that is nearest to the paper's 0.1% of the rows."""
    rows = published.TRAINING_ROWS[recipe] / 1000
    curves = study(f"low-data-{recipe}")["encoders"]
    return {name: min(curves[name], key=lambda point: abs(point["runs"][0]["training_rows"] - rows)) for name in curves}


def _low_data() -> Row:
    leads = {}
    for recipe in ("yahoo", "snli"):
        results = smallest_published_size(recipe)
        leads[recipe] = percent(results["swem"]) - _selected_score(results, ["cnn", "lstm"], "accuracy")
    measured = f"SWEM's lead, at the paper's smallest size: {_signed(leads)}"
    return "With few rows, SWEM beats both", verdict({name: ahead(lead) for name, lead in leads.items()}), measured


def _embeddings() -> list[Row]:
    by_width = {point["width"]: percent(point) for point in study("dimensions-yahoo")["dimensions"]}
    loss = by_width[1000] - by_width[10]
    result = study("interpret-yahoo")
    learned, pretrained = (result["values"][kind]["near_zero"] for kind in ("learned", "pretrained"))
    share = fmean(dimension["share"] for dimension in result["dimensions"])
    rows = [
        ("10 dimensions do about as well as 1,000", loss < MARGIN, f"Their lead: {-loss:+.1f}"),
        (
            "Most of SWEM-max's values are near zero",
            learned > max(0.5, pretrained),
            f"{learned:.0%} are, against {pretrained:.0%} of the pretrained ones",
        ),
        ("A dimension's top words share a topic", share > 0.5, f"{share:.0%} of their uses fall in one of ten classes"),
    ]
    return [(claim, holds(held).capitalize(), measured) for claim, held, measured in rows]


def claims(compared: list[str]) -> list[Row]:
    """Return the table's rows. `compared` names the recipes that have a compare study."""
    return [*_accuracy(compared), *_costs(), *_word_order(), _low_data(), *_embeddings()]
