"""The guide, with its real teacher."""

import os
import shutil
import subprocess
import sys

import pytest

from lightning_swem import Predictor
from tests.conftest import USERS_HUB_SETTINGS
from tests.helpers import ROOT, read_json
from tests.test_docs import follow

TEACHER = "sentence-transformers/all-MiniLM-L6-v2"
DOWNLOAD = f"""
from lightning_swem.pretrained.models import model_folder as model_folder
print(model_folder({TEACHER!r}, "no teacher"))
"""


@pytest.mark.slow
def test_from_a_pile_to_a_model(tmp_path, monkeypatch):
    outer = {name: value for name, value in os.environ.items() if not name.startswith("HF_")} | USERS_HUB_SETTINGS
    fetched = subprocess.run([sys.executable, "-c", DOWNLOAD], env=outer, capture_output=True, text=True)
    if "no teacher" in fetched.stderr:
        pytest.skip(f"needs {TEACHER} from the Hub")
    shutil.copytree(fetched.stdout.strip(), tmp_path / TEACHER)  # a folder of that name comes before the Hub
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    follow("docs/guides/few-labels.md", has_steady_figures=False)  # the teacher rounds by the processor
    assert Predictor.from_pretrained("first").predict(["I was charged twice", "Where is my parcel?"]) == [
        "billing",
        "delivery",
    ]
    assert read_json(tmp_path / "tickets" / "metrics.json")["calibration"]["accuracy"] >= 0.85
    assert "distilled from `all-MiniLM-L6-v2`" in (tmp_path / "tickets" / "README.md").read_text()
