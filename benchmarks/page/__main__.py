"""Write docs/results.md, docs/papers.md and their plots."""

from benchmarks.experiments import ROOT
from benchmarks.page import PAGES, few_labels, peers, render
from benchmarks.stored import study
from lightning_swem.studies.study import save_plot

DOCS = ROOT / "docs"
PLOTTED_STUDIES = (
    "compare-yahoo",
    "low-data-yahoo",
    "low-data-snli",
    "interpret-yahoo",
    "information-loss-imdb",
    "clusters-imdb",
    "convergence-imdb",
)

if __name__ == "__main__":
    for page in PAGES:
        (DOCS / page).write_text(render(page), encoding="utf-8")
    peers.save_plot(DOCS / "plots" / "peers.png")
    few_labels.save_plot(DOCS / "plots" / "few-labels.png")
    for name in PLOTTED_STUDIES:
        save_plot(study(name), DOCS / "plots" / f"{name}.png")
