"""Show the words that drove each decision: in colour on a terminal, as a list, as JSON lines or as an HTML page."""

import argparse
import html
import os
import re
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from lightning_swem.cli import scoring, writing
from lightning_swem.core.options import check_options

if TYPE_CHECKING:
    from lightning_swem.inference.explanation import Explanation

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
    parser.add_argument("--for-label", metavar="NAME", help="the label to explain (default: the most probable)")
    parser.add_argument("--count", type=int, metavar="N", default=5, help="words to list on each side (default: 5)")
    writing.add_output_argument(parser, "; a name that ends in .html or .jsonl gives that format")
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--html", action="store_true", help="write a page")
    either.add_argument("--json", action="store_true", help='write a line for each row, with all its "words"')
    parser.epilog = "In place of FILE, give a text to have just that explained."
    parsed = parser.parse_intermixed_args(arguments)
    check_options({"count": parsed.count})
    suffix = parsed.output.suffix.lower() if parsed.output else ""
    as_html = parsed.html or suffix in writing.HTML_SUFFIXES
    as_json = parsed.json or suffix in writing.JSON_SUFFIXES
    in_colour = parsed.output is None and sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    predictor = scoring.load_classifier(parsed)

    is_text = _is_text(parsed.file)
    sources = scoring.protect_inputs(predictor, None if is_text else parsed.file, parsed.output)
    batches: Iterable[scoring.Batch]
    if not is_text:
        batches = scoring.input_batches(parsed, predictor, shows_progress=writing.shows_progress(parsed))
    elif predictor.takes_pairs:
        text, _, pair = parsed.file.partition("\t")
        batches = [scoring.Batch([text], [pair], None)]
    else:
        batches = [scoring.Batch([parsed.file], None, None)]

    suffixes = writing.HTML_SUFFIXES if as_html else writing.JSON_SUFFIXES + writing.HTML_SUFFIXES
    with writing.open_output(parsed.output, suffixes, sources) as file:
        if as_html:
            writing.write(file, _PAGE_START)
        for batch in batches:
            for row, text in enumerate(batch.texts):
                explanation = predictor.explain(text, batch.pairs[row] if batch.pairs else None, label=parsed.for_label)
                ids = batch.ids and batch.ids[row : row + 1]
                has_text = row not in batch.textless
                if as_html:
                    title = f"<h4>{html.escape(str(ids[0]))}</h4>" if ids else ""
                    body = explanation.to_html() if has_text else f"<p>{_NO_TEXT}</p>"
                    writing.write(file, f"{title}{body}\n")
                elif as_json:
                    record = _to_record(explanation)
                    if not has_text:
                        record = dict.fromkeys(record)
                    writing.write(file, writing.json_lines(writing.with_ids([record], ids)))
                else:
                    title = writing.printable(f"{ids[0]}: ") if ids else ""
                    body = _describe(explanation, parsed.count, in_colour) if has_text else _NO_TEXT
                    writing.write(file, f"{title}{body}\n", is_printable=True)


def _is_text(argument: scoring.Input) -> bool:
    """Tell whether the argument is a text to explain, rather than a file's name, which may be mistyped."""
    if not isinstance(argument, str):
        return False
    is_like_path = re.search(r"^-$|^[/~]|^\S*/\S*$|\.[a-z][a-z0-9]{1,6}$", argument, re.IGNORECASE)
    return not is_like_path and not os.path.exists(argument)  # noqa: PTH110, which takes a name of any length


def _to_record(explanation: "Explanation") -> dict:
    record = {
        "label": explanation.label,
        "score": explanation.score and round(explanation.score, 6),
        "words": [{"word": word, "weight": float(f"{weight:.5g}")} for word, weight in explanation.words],
    }
    if explanation.matched is None:
        return record
    return record | {"matched": explanation.matched, "unmatched": explanation.unmatched}


def _describe(explanation: "Explanation", count: int, in_colour: bool) -> str:
    """Return the lines for a terminal, in which the user's text is printable."""
    from lightning_swem.inference.explanation import heading, match_lines, piece_strengths

    lines = [writing.printable(heading(explanation))]
    if in_colour:
        lines.append(
            "".join(_colour(writing.printable(piece), strength) for piece, strength in piece_strengths(explanation))
        )
    for side, sign in (("for", 1), ("against", -1)):
        words = [f"{word} {weight:+.3g}" for word, weight in explanation.words[::sign] if sign * weight > 0]
        if words:
            lines.append(writing.printable(f"{side}: {', '.join(words[:count])}"))
    lines += map(writing.printable, match_lines(explanation))
    return "\n  ".join(lines)


def _colour(piece: str, strength: float) -> str:
    """Show a piece in blue or orange. A stronger one is bold, and the strongest are in reverse video too."""
    if not strength:
        return piece
    emphasis = "1;7;" if abs(strength) > 0.6 else "1;" if abs(strength) > 0.25 else ""
    return f"\x1b[{emphasis}38;5;{33 if strength > 0 else 166}m{piece}\x1b[0m"
