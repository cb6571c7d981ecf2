import shutil
from functools import cache

import pytest

import lightning_swem
from tests.helpers import ROOT, run
from tests.web.node import export, require_node

KINDS = {
    "one label": ("tickets.csv", {}),
    "several labels": ("feedback.csv", {"task": "multi-label"}),
    "a number": ("urgency.csv", {"text": "message", "label": "days_waiting", "task": "regression"}),
    "pairs": ("answers.csv", {"text": "question", "text_pair": "answer", "label": "fits"}),
    "records": ("urgency.csv", {"text": "message", "features": "days_waiting", "label": "urgent"}),
}


@pytest.fixture(scope="session")
def example(tmp_path_factory):
    """A copy of examples/web, with its packages installed."""
    require_node()
    folder = tmp_path_factory.mktemp("example") / "web"
    shutil.copytree(ROOT / "examples" / "web", folder, ignore=shutil.ignore_patterns("node_modules", "model"))
    run("npm", "ci", "--prefer-offline", "--no-audit", "--no-fund", cwd=folder)
    return folder


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """Gives the folder of a model of one of the `KINDS`, with its export in it."""

    @cache
    def trained(kind):
        name, options = KINDS[kind]
        folder = tmp_path_factory.mktemp("trained") / "model"
        lightning_swem.train(ROOT / "examples" / name, folder, epochs=3, batch_size=16, **options)
        return export(folder, folder)

    return trained
