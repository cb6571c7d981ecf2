"""The command `explain`."""

import html
import os
import re
import sys
from argparse import Namespace

from lightning_swem.cli import scoring, writing
from lightning_swem.cli.writing import HTML_SUFFIXES, JSON_SUFFIXES, printable
from lightning_swem.inference.explanation import Explanation, heading, match_lines, piece_strengths

_NO_TEXT = "(no text)"
_PAGE_START = """<!doctype html>
<meta charset="utf-8">
<title>Explanations</title>
<body style="font:16px/1.6 sans-serif;max-width:50em;margin:2em auto">
<p>Blue words speak for the label, and orange ones against it.</p>
"""


def explain_command(parsed: Namespace) -> None:
    suffix = parsed.output.suffix.lower() if parsed.output else ""
    as_html = parsed.html or suffix in HTML_SUFFIXES
    as_json = parsed.json or suffix in JSON_SUFFIXES
    in_colour = parsed.output is None and sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    predictor = scoring.load_predictor(parsed)
    given_batches = []
    if _is_text(parsed.data):
        sides = parsed.data.partition("\t")[::2] if predictor.takes_pairs else [parsed.data]
        given_batches.append(scoring.Batch([predictor.renderer([side]) for side in sides]))
        parsed.data = None

    with scoring.open_results(parsed, predictor, HTML_SUFFIXES if as_html else JSON_SUFFIXES + HTML_SUFFIXES) as file:
        batches = given_batches or scoring.input_batches(parsed, predictor)
        if as_html:
            writing.write(file, _PAGE_START)
        for batch in batches:
            for row, texts in enumerate(zip(*batch.sides, strict=True)):
                explanation = predictor.explain(*texts, label=parsed.for_label)
                has_text = row not in batch.textless
                if as_html:
                    title = f"<h4>{html.escape(str(batch.ids[row]))}</h4>" if batch.ids else ""
                    body = explanation.to_html() if has_text else f"<p>{_NO_TEXT}</p>"
                    writing.write(file, f"{title}{body}\n")
                elif as_json:
                    writing.write_json(file, batch.finish([_to_record(explanation)], row))
                else:
                    title = printable(f"{batch.ids[row]}: ") if batch.ids else ""
                    body = _describe(explanation, parsed.count, in_colour) if has_text else _NO_TEXT
                    writing.write(file, f"{title}{body}\n", is_printable=True)


def _is_text(argument: object) -> bool:
    """Tell whether the argument is a text to explain, rather than a file's name, which may be mistyped."""
    if not isinstance(argument, str):
        return False
    is_like_path = re.search(r"^-$|^[/~]|^\S*/\S*$|\.[a-z][a-z0-9]{1,6}$", argument, re.IGNORECASE)
    return not is_like_path and not os.path.exists(argument)  # noqa: PTH110, which takes a name of any length


def _to_record(explanation: Explanation) -> dict:
    record: dict = {
        "label": explanation.label,
        "score": explanation.score and round(explanation.score, 6),
        "words": [{"word": word, "weight": float(f"{weight:.5g}")} for word, weight in explanation.words],
    }
    if explanation.fields is not None:
        record["fields"] = {name: float(f"{weight:.5g}") for name, weight in explanation.fields.items()}
    if explanation.matched is None:
        return record
    return record | {"matched": explanation.matched, "unmatched": explanation.unmatched}


def _describe(explanation: Explanation, count: int, in_colour: bool) -> str:
    """Return the lines for a terminal, in which the user's text is printable."""
    lines = [printable(heading(explanation))]
    if in_colour:
        lines.append("".join(_colour(printable(piece), strength) for piece, strength in piece_strengths(explanation)))
    for side, sign in (("for", 1), ("against", -1)):
        words = [f"{word} {weight:+.3g}" for word, weight in explanation.words[::sign] if sign * weight > 0]
        if words:
            lines.append(printable(f"{side}: {', '.join(words[:count])}"))
    lines += map(printable, match_lines(explanation))
    return "\n  ".join(lines)


def _colour(piece: str, strength: float) -> str:
    """Show a piece in blue or orange. A stronger one is bold, and the strongest are in reverse video too."""
    if not strength:
        return piece
    emphasis = "1;7;" if abs(strength) > 0.6 else "1;" if abs(strength) > 0.25 else ""
    return f"\x1b[{emphasis}38;5;{33 if strength > 0 else 166}m{piece}\x1b[0m"
