"""Render docs/results.md and docs/papers.md from the stored results and the templates in this folder.

Each section's module has a function `parts`, which returns the values of its placeholders.
"""

from pathlib import Path
from string import Template

from benchmarks import imported
from benchmarks.page import cascade, features, few_labels, peers, scores, swem_paper, vlae_paper, web

PAGES = ("results.md", "papers.md")


def render(page: str) -> str:
    values: dict[str, str] = {}
    for section in (peers, scores, features, few_labels, cascade, imported, web, swem_paper, vlae_paper):
        values |= section.parts()
    template = Path(__file__).with_name(page).read_text(encoding="utf-8")
    return Template(template).substitute(values)
