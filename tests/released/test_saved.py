"""A release's configs and code files still work, and new models are saved under its names."""

import shutil

import numpy as np
import pytest

from lightning_swem import Predictor, SWEMModule, TextDataModule
from tests.formats import keep
from tests.formats.keep import PROBES
from tests.helpers import ROOT, contents, read_json
from tests.released import record

RELEASES = sorted(path.parent for path in record.HERE.glob("*/outputs.json"))
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def test_lightning_clis_config_and_checkpoint(release, tmp_path, monkeypatch):
    expected = read_json(release / "outputs.json")["lightning-cli"]
    loaded = SWEMModule.load_from_checkpoint(release / "lightning-cli.ckpt", weights_only=True)
    np.testing.assert_allclose(keep.outputs("swem", loaded), expected, atol=1e-5)
    monkeypatch.chdir(tmp_path)
    cli = record.fit_by_lightning_cli(f"--config={release / 'lightning-cli.yaml'}")
    assert (type(cli.model), type(cli.datamodule)) == (SWEMModule, TextDataModule)
    assert cli.model.model.ngrams.weight.shape == (31, 2)


@pytest.mark.parametrize("kind", keep.KINDS)
def test_a_new_model_is_saved_under_the_same_names(kind, release, tmp_path):
    if not (released := read_json(release / "saved.json").get(kind)):
        pytest.skip("this kind came later")
    today = record.saved_names(kind, tmp_path)
    for part, names in released.items():
        assert set(names.split()) <= set(today[part].split()), part


@pytest.fixture
def folder(release, tmp_path):
    """A released model, with a stand-in for each of its code files."""
    folder = shutil.copytree(keep.HERE / "v1" / "swem" / "model", tmp_path / "model")
    for name in read_json(release / "outputs.json")["files"]:
        if not (folder / name).exists():
            (folder / name).write_text("# of the release")
    return folder


def test_a_push_takes_all_of_a_released_folder(folder, hub, command):
    command("push", folder, "me/model")
    assert "modeling_swem.py" in hub.repos["me/model"]
    assert hub.repos["me/model"] == contents(folder)


def test_saving_over_a_released_folder_leaves_only_todays_code(folder):
    SWEMModule.from_pretrained(folder).save_pretrained(folder)
    today = contents(ROOT / "lightning_swem" / "modeling")
    del today["__init__.py"]
    assert {name: content for name, content in contents(folder).items() if name.endswith(".py")} == today
    expected = read_json(keep.HERE / "v1" / "swem" / "expected.json")["outputs"]
    np.testing.assert_allclose(Predictor.from_pretrained(folder).predict_proba(PROBES), expected, atol=1e-5)
