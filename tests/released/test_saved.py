"""A release's configs and code files still work, and new models are saved under its names."""

import shutil

import numpy as np
import pytest

from lightning_swem import Predictor, SWEMModule, TextDataModule
from tests.formats import keep
from tests.formats.keep import PROBES
from tests.helpers import contents, read_json, write_jsonl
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
    """A released model, with a stand-in for each of its code files. As there, not all are imported directly."""
    folder = shutil.copytree(keep.HERE / "v1" / "swem" / "model", tmp_path / "model")
    names = read_json(release / "outputs.json")["files"]
    for name in names:
        if not (folder / name).exists():
            (folder / name).write_text("# of the release")
    modules = {name.removesuffix(".py") for name in names if name.endswith(".py")} - {"modeling_swem", "pooling"}
    (folder / "modeling_swem.py").write_text("".join(f"from .{module} import layer\n" for module in modules))
    (folder / "ngrams.py").write_text("from .pooling import (\n    bag,\n)\n")
    (folder / "mine.py").write_text("from .pooling import bag  # the user's own")
    return folder


def code_in(folder):
    return {name: content for name, content in contents(folder).items() if name.endswith(".py")}


def test_a_push_takes_all_of_a_released_folder(folder, hub, command):
    command("push", folder, "me/model")
    assert "pooling.py" in hub.repos["me/model"]
    assert hub.repos["me/model"] == {name: content for name, content in contents(folder).items() if name != "mine.py"}


def test_saving_over_a_released_folder_leaves_only_todays_code(folder, model_folder):
    mine = (folder / "mine.py").read_bytes()
    SWEMModule.from_pretrained(folder).save_pretrained(folder)
    assert code_in(folder) == code_in(model_folder) | {"mine.py": mine}
    expected = read_json(keep.HERE / "v1" / "swem" / "expected.json")["outputs"]
    np.testing.assert_allclose(Predictor.from_pretrained(folder).predict_proba(PROBES), expected, atol=1e-5)


def test_calibrating_a_released_folder_leaves_its_code(folder, command, tmp_path):
    code = code_in(folder)
    command("calibrate", folder, write_jsonl(tmp_path / "a.jsonl", {"text": keep.ROWS * 2, "label": record.LABELS * 2}))
    assert code_in(folder) == code


def test_importing_a_released_zip_file_gives_todays_code(folder, model_folder, command, tmp_path):
    command("import", shutil.make_archive(tmp_path / "model", "zip", folder), "--output", tmp_path / "imported")
    assert code_in(tmp_path / "imported") == code_in(model_folder)
