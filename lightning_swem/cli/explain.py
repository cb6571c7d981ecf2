"""Show the words that drove each decision: in colour on a terminal, as a list, as JSON lines or as an HTML page."""

import argparse
import html
import os
import re
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from lightning_swem.cli import scoring, writing
from lightning_swem.core.options import check_options

if TYPE_CHECKING:
    from lightning_swem.inference.explanation import Explanation
    from lightning_swem.inference.predictor import Predictor

_NO_TEXT = "(no text)"
_PAGE_START = """<!doctype html>
<meta charset="utf-8">
<title>Explanations</title>
<body style="font:16px/1.6 sans-serif;max-width:50em;margin:2em auto">
<p>Blue words speak for the label, and orange ones against it.</p>
"""


def main(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    scoring.add_scoring_arguments(parser)
    scoring.add_input_arguments(parser)
    parser.add_argument("--for-label", metavar="NAME", help="the label to explain (default: the likeliest)")
    parser.add_argument("--count", type=int, metavar="N", default=5, help="words to list on each side (default: 5)")
    writing.add_output_argument(parser, "; a name that ends in .html or .jsonl gives that format")
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--html", action="store_true", help="write a page")
    either.add_argument("--json", action="store_true", help='write a line for each row, with all its "words"')
    parser.epilog = "In place of FILE, give a text to have just that explained."
    parsed = parser.parse_intermixed_args(arguments)
    check_options({"count": parsed.count})
    suffix = parsed.output.suffix.lower() if parsed.output else ""
    as_html, as_json = parsed.html or suffix in writing.HTML_SUFFIXES, parsed.json or suffix in writing.JSON_SUFFIXES
    in_colour = parsed.output is None and sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    predictor = scoring.load_classifier(parsed)

    sources = scoring.protect_inputs(predictor, None if _is_text(parsed.file) else parsed.file, parsed.output)
    batches = _batches(parsed, predictor)
    suffixes = writing.HTML_SUFFIXES if as_html else (*writing.JSON_SUFFIXES, *writing.HTML_SUFFIXES)
    with writing.opened(parsed.output, suffixes, sources) as file:
        writing.write(file, _PAGE_START * as_html)
        for batch in batches:
            for row, text in enumerate(batch.texts):
                found = predictor.explain(text, batch.pairs[row] if batch.pairs else None, label=parsed.for_label)
                ids = batch.ids and batch.ids[row : row + 1]
                has_text = row not in batch.textless
                if as_html:
                    heading = f"<h4>{html.escape(str(ids[0]))}</h4>" if ids else ""
                    body = found.to_html() if has_text else f"<p>{_NO_TEXT}</p>"
                    writing.write(file, f"{heading}{body}\n")
                elif as_json:
                    record = _record(found) if has_text else dict.fromkeys(_record(found))
                    writing.write(file, writing.json_lines(writing.with_ids([record], ids)))
                else:
                    start = writing.printable(f"{ids[0]}: " if ids else "")
                    body = _described(found, parsed.count, in_colour) if has_text else f"{_NO_TEXT}\n"
                    writing.write(file, start + body, is_printable=True)


def _is_text(argument: scoring.Input) -> bool:
    """Rather than a file's name, which may be mistyped."""
    if not isinstance(argument, str):
        return False
    is_like_path = re.search(r"^-$|^[/~]|^\S*/\S*$|\.[a-z][a-z0-9]{1,6}$", argument, re.IGNORECASE)
    return not is_like_path and not os.path.exists(argument)  # noqa: PTH110, which takes a name of any length


def _batches(parsed: argparse.Namespace, predictor: "Predictor") -> Iterator[scoring.Batch]:
    if not _is_text(parsed.file):
        return scoring.input_batches(parsed, predictor, shows_progress=writing.shows_progress(parsed))
    text, _, pair = parsed.file.partition("\t") if predictor.takes_pairs else (parsed.file, "", None)
    return iter([scoring.Batch([text], None if pair is None else [pair], None)])


def _record(found: "Explanation") -> dict[str, Any]:
    words = [{"word": word, "weight": float(f"{weight:.5g}")} for word, weight in found.words]
    matches = {} if found.matched is None else {"matched": found.matched, "unmatched": found.unmatched}
    return {"label": found.label, "score": found.score and round(found.score, 6), "words": words, **matches}


def _described(found: "Explanation", count: int, in_colour: bool) -> str:
    from lightning_swem.inference.explanation import TOWARDS, heading_of, match_lines, shaded

    lines = [writing.printable(heading_of(found))]
    if in_colour:
        parts = []
        for piece, colour, strength in shaded(found):
            emphasis = "1;7;" if strength > 0.6 else "1;" if strength > 0.25 else ""  # bold, and then reversed too
            style = f"{emphasis}38;5;{33 if colour == TOWARDS else 166}"
            parts.append(f"\x1b[{style}m{writing.printable(piece)}\x1b[0m" if strength else writing.printable(piece))
        lines.append("  " + "".join(parts))
    sides = {
        "for": [its for its in found.words if its[1] > 0],
        "against": [its for its in found.words[::-1] if its[1] < 0],
    }
    for side, words in sides.items():
        if words:
            listed = ", ".join(f"{writing.printable(word)} {weight:+.3g}" for word, weight in words[:count])
            lines.append(f"  {side}: {listed}")
    lines += [f"  {writing.printable(line)}" for line in match_lines(found)]
    return "\n".join(lines) + "\n"
