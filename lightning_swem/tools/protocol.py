"""Hugging Face's protocol for text classification, from a request's body to its answer's, and the limits on both."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np

from lightning_swem.core.errors import InputError, first_line, listing
from lightning_swem.inference.predictor import Predictor
from lightning_swem.tasks import CLASSIFICATION, MULTI_LABEL

MOST_BYTES, MOST_TEXTS, MOST_SCORES = 10_000_000, 10_000, 1_000_000  # of one request; the last, of its answer
_BATCH_LOGITS = 1 << 22
_ENCODED_SCORES = 1 << 12  # at a time: `json.dumps` holds the GIL, and other requests wait for it
_TASK_WITH = {"softmax": CLASSIFICATION, "sigmoid": MULTI_LABEL}
_FUNCTIONS = (*_TASK_WITH, "none", "default")
_NEEDLESS = ("truncation", "padding")  # clients send these for models that read only so many tokens


class RequestError(InputError):
    """A request's own fault. Any other error is the server's."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


def answer(predictor: Predictor, body: bytes) -> bytes:
    """As JSON: for each input, even a lone one, a list of labels with their scores, the highest first."""
    request = _parsed(body)
    rows = _rows(request["inputs"], predictor.takes_pairs)
    top_k, function = _parameters(request.get("parameters"), len(predictor.labels))
    if (count := len(rows) * top_k) > MOST_SCORES:
        problem = f"The answer would hold {count:,} scores, and the limit is {MOST_SCORES:,}"
        raise RequestError(f"{problem}; send fewer texts, or a smaller top_k.", 413)
    score, step, encoded = _scorer(predictor, function), _BATCH_LOGITS // len(predictor.labels) + 1, []
    for start in range(0, len(rows), step):
        scores = score(*zip(*rows[start : start + step], strict=True))
        for part in np.array_split(scores, min(len(scores), len(scores) * top_k // _ENCODED_SCORES + 1)):
            ranked = predictor.decisions.top(part, top_k)
            answers = [[{"label": str(label), "score": value} for label, value in row] for row in ranked]
            encoded.append(json.dumps(answers)[1:-1])
    return f"[{', '.join(encoded)}]".encode()


def _parsed(body: bytes) -> dict[str, Any]:
    try:
        request = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise RequestError(f"The request is not valid JSON: {first_line(error)}.") from error
    if not isinstance(request, dict) or "inputs" not in request:
        raise RequestError('The request must be a JSON object with "inputs", as in {"inputs": "a text"}.')
    return request


def _rows(inputs: Any, takes_pairs: bool) -> list[list[str]]:
    """Each input's text or, for a pair model, its two."""
    if not isinstance(inputs, list):
        return [_sides(inputs, "inputs", takes_pairs)]
    if len(inputs) > MOST_TEXTS:
        raise RequestError(f"The request has {len(inputs):,} inputs, and the limit is {MOST_TEXTS:,}.", 413)
    return [_sides(given, f"inputs[{index}]", takes_pairs) for index, given in enumerate(inputs)]


def _sides(given: Any, place: str, takes_pairs: bool) -> list[str]:
    sides: list[Any] = given if isinstance(given, list) else [given]
    if isinstance(given, dict):
        sides = [given.get("text")] if given.get("text_pair") is None else [given.get("text"), given["text_pair"]]
    if len(sides) == 1 + takes_pairs and all(isinstance(side, str) for side in sides):
        return sides
    needs = 'pairs, as in {"text": "one", "text_pair": "other"}' if takes_pairs else "single texts, each a string"
    raise RequestError(f"This model classifies {needs}, but {place} is {listing([given])}.")


def _parameters(given: Any, labels: int) -> tuple[int, str]:
    """How many labels to give, and the function to apply."""
    given = {} if given is None else given
    if not isinstance(given, dict):
        raise RequestError(f"parameters must be a JSON object, not {listing([given])}.")
    if unknown := [name for name in given if name not in ("top_k", "function_to_apply", *_NEEDLESS)]:
        raise RequestError(f"There is no parameter {listing(unknown)}, only top_k and function_to_apply.")
    top_k, function = given.get("top_k"), given.get("function_to_apply")
    if top_k is not None and (type(top_k) is not int or top_k < 1):
        raise RequestError(f"top_k must be a whole number from 1, not {listing([top_k])}.")
    if function not in (None, *_FUNCTIONS):
        raise RequestError(f"function_to_apply must be one of {', '.join(_FUNCTIONS)}, not {listing([function])}.")
    return min(top_k or labels, labels), function or "default"


def _scorer(predictor: Predictor, function: str) -> Callable[..., np.ndarray]:
    """What gives the scores (texts, labels). By default they are the model's probabilities, or its number."""
    if task := _TASK_WITH.get(function):
        return lambda *sides: task.probabilities(predictor.logits(*sides))
    has_probabilities = function == "default" and predictor.artifact.config.task.has_classes
    return predictor.predict_proba if has_probabilities else predictor.logits
