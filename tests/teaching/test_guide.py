"""The guide, with its real teacher."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from lightning_swem import Predictor
from tests.conftest import USERS_ENVIRONMENT
from tests.helpers import ROOT, read_json
from tests.test_docs import follow

TEACHER = "sentence-transformers/all-MiniLM-L6-v2"
DOWNLOAD = f"""
from lightning_swem.pretrained.vector_models import model_folder
print(model_folder({TEACHER!r}, "no teacher"))
"""


@pytest.mark.slow
def test_from_a_pile_to_a_model(hub, tmp_path, monkeypatch):
    fetched = subprocess.run([sys.executable, "-c", DOWNLOAD], env=USERS_ENVIRONMENT, capture_output=True, text=True)
    if "no teacher" in fetched.stderr:
        pytest.skip(f"needs {TEACHER} from the Hub")
    folder = Path(fetched.stdout.strip())
    files = (path for path in folder.rglob("*") if path.suffix in (".json", ".txt", ".safetensors"))
    hub.repos[TEACHER] = {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    follow("docs/guides/few-labels.md", has_steady_figures=False)  # the teacher rounds by the processor
    assert Predictor.from_pretrained("first").predict(["I was charged twice", "Where is my parcel?"]) == [
        "billing",
        "delivery",
    ]
    assert read_json(tmp_path / "tickets" / "metrics.json")["calibration"]["accuracy"] >= 0.85
    assert f"taught by `{TEACHER}`" in (tmp_path / "tickets" / "README.md").read_text()
