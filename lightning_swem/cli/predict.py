"""The commands `predict`, `embed`, `serve` and `clusters`."""

from argparse import Namespace
from collections.abc import Iterator

from lightning_swem.cli import scoring, writing
from lightning_swem.data.tables import Cells, Record
from lightning_swem.inference.predictor import listed_logits


def predict_command(parsed: Namespace) -> None:
    predictor = scoring.load_predictor(parsed)
    task = predictor.artifact.config.task
    threshold = scoring.chosen_threshold(parsed, predictor)
    top_k = min(parsed.top_k or 0, len(predictor.labels))
    separator = writing.separator_for(parsed.output) or ("," if parsed.csv else None)
    has_commas = any("," in str(label) for label in predictor.labels)

    def predict(batch: scoring.Batch) -> Iterator[Record]:
        logits, decisions = listed_logits(predictor, *batch.sides, top_k=top_k or 1, threshold=threshold)
        records = task.records(logits, decisions, threshold)
        if top_k:
            tops = decisions.top(task.listed_probabilities(logits, decisions), top_k)
            for record, top in zip(records, tops, strict=True):
                record["top"] = [{"label": label, "score": round(score, 6)} for label, score in top]
        return batch.finish(records)

    def flatten(record: Record) -> Cells:
        """Return a record's cells. Commas join its labels, unless a label of the model has one."""
        if has_commas:
            record["label"] = writing.list_as_json(record["label"])
        record.pop("levels", None)  # the label spells them
        top = record.pop("top", None) or [{"label": None, "score": None}] * top_k
        return [*record.values(), *(value for entry in top for value in entry.values())]

    with scoring.open_results(parsed, predictor, writing.SEPARATORS if separator else writing.LIST_SUFFIXES) as file:
        batches = scoring.input_batches(parsed, predictor)
        if separator:
            header = ["label", "score"] if parsed.id is None else ["id", "label", "score"]
            for rank in range(1, top_k + 1):
                header += f"label_{rank}", f"score_{rank}"
            writing.write_csv(file, [header], separator)
        for records in map(predict, batches):
            if separator:
                writing.write_csv(file, map(flatten, records), separator)
            else:
                writing.write_json(file, records)


def embed_command(parsed: Namespace) -> None:
    predictor = scoring.load_predictor(parsed, needs_labels=False)
    with scoring.open_results(parsed, predictor, writing.JSON_SUFFIXES) as file:
        for batch in scoring.input_batches(parsed, predictor):
            vectors = predictor.encode(*batch.sides).astype(float).round(8)  # more digits would be noise from float32
            writing.write_json(file, batch.finish({"embedding": vector.tolist()} for vector in vectors))


def serve_command(parsed: Namespace) -> None:
    from lightning_swem.tools import service

    app = service.application(scoring.load_predictor(parsed))
    with service.listen(parsed.host, parsed.port) as listener:
        writing.say(f"Serving {parsed.model} at {service.address_of(listener)}")
        service.server(app).run([listener])


def clusters_command(parsed: Namespace) -> None:
    predictor = scoring.load_predictor(parsed, needs_labels=False)
    scoring.protect_inputs(predictor, None)
    for cluster, words in enumerate(predictor.typical_words(parsed.count)):
        shown = " ".join(word if word.isprintable() else ascii(word) for word in words)  # no control characters
        writing.say(f"{cluster}\t{shown}")
