"""Uploads, by the real Hub client, to a server on this machine."""

import logging
import pickle
import shlex
import shutil
import traceback
from pathlib import Path

import numpy as np
import pytest
from lightning.pytorch.callbacks import ModelCheckpoint
from transformers import pipeline

from lightning_swem import InputError, Predictor, PushToHub, SWEMModule, TextDataModule
from lightning_swem.inference import predictor as serving
from tests.helpers import BRIEFLY, REVIEWS, TEXTS, contents, fitted, printed_by, quiet_trainer, snippets
from tests.kinds import data, make

WRITER, READER = "hf_writer0123456789", "hf_reader0123456789"


@pytest.fixture(autouse=True)
def logged_in(hub, monkeypatch):
    """The hub wants tokens, and we hold one that may write."""
    hub.tokens = {WRITER: "write", READER: "read"}
    monkeypatch.setenv("HF_TOKEN", WRITER)


def scores(model, **options):
    return Predictor.from_pretrained(model, **options).predict_proba(TEXTS[:5])


def refusal(command, capsys, *arguments):
    with pytest.raises(SystemExit, match="2"):
        command(*arguments)
    return capsys.readouterr().err.splitlines()[-1]


def test_one_commit_holds_the_whole_model_and_it_loads_by_its_id(hub, tmp_path):
    module = make("vlae")
    quiet_trainer().fit(module, data(False))
    module.save_pretrained(tmp_path)
    assert module.push_to_hub("model").startswith(f"{hub.url}/me/model/commit/")
    saved, pushed = contents(tmp_path), dict(hub.repos["me/model"])
    assert hub.commits == ["me/model"]
    assert list(hub.large_files.values()) == [saved["model.safetensors"]]
    assert pushed.pop("README.md") == saved.pop("README.md").replace(b'"."', b'"me/model"')
    assert pushed == saved

    np.testing.assert_array_equal(scores("me/model"), scores(tmp_path))
    results = pipeline("text-classification", "me/model")(TEXTS[:5])
    np.testing.assert_allclose([result["score"] for result in results], scores(tmp_path).max(1), atol=1e-4)
    assert TextDataModule(REVIEWS, tokenizer="me/model").tokenizer.vocab_size == module.tokenizer.vocab_size


def test_a_private_repository_and_a_branch(hub, command, model_folder, monkeypatch):
    fitted(TextDataModule(["a", "b"], [3, 7])).push_to_hub("me/secret", private=True)
    command("push", model_folder, "me/secret", "--private", "--revision", "v2")
    assert (hub.private, hub.commits) == ({"me/secret"}, ["me/secret", "me/secret@v2"])
    assert Predictor.from_pretrained("me/secret").labels == [3, 7]
    assert "Accuracy 9" in command("evaluate", "me/secret", REVIEWS, "--revision=v2").out
    ours, theirs = map(printed_by, snippets(hub.repos["me/secret@v2"]["README.md"].decode()))
    assert ours[0][0] == theirs[0][0]["label"] in ("positive", "negative")

    monkeypatch.delenv("HF_TOKEN")
    np.testing.assert_array_equal(scores("me/secret", revision="v2", token=READER), scores(model_folder))
    with pytest.raises(InputError, match="nor a model that you can read"):
        Predictor.from_pretrained("me/secret", revision="v3")
    with pytest.raises(InputError, match="a local folder, so it has no revision"):
        Predictor.from_pretrained(model_folder, revision="v2")


def test_only_the_models_files_go_and_an_earlier_models_scores_leave(hub, command, model_folder, tmp_path):
    folder = shutil.copytree(model_folder, tmp_path / "model", ignore=lambda *_: ["metrics.json"])
    (folder / "customers.csv").write_text("secret")
    (folder / "networks.py").write_text("# the user's own")
    hub.repos["me/model"] = {"metrics.json": b"{}", "model.onnx": b"old", "LICENSE": b"MIT"}
    assert "Pushed to" in command("push", folder, "me/model").out
    assert hub.repos["me/model"].keys() == contents(folder).keys() - {"customers.csv", "networks.py"} | {"LICENSE"}


def test_training_pushes_what_it_saves_and_no_token_is_left_anywhere(hub, command, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    flags = ["--push-to-hub=me/model", "--private", "--trainer.logger=true", "--trainer.enable_checkpointing=true"]
    printed = command(
        "train", REVIEWS, "--output", tmp_path / "out", f"--trainer.default_root_dir={tmp_path}", *flags, *BRIEFLY
    )
    assert printed.out.splitlines()[-2].startswith(f"Pushed to {hub.url}/me/model/commit/")
    assert hub.repos["me/model"].keys() == contents(tmp_path / "out").keys()
    assert hub.repos["me/model"]["metrics.json"] == (tmp_path / "out" / "metrics.json").read_bytes()
    written = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert {".ckpt", ".yaml"} <= {path.suffix for path in written}
    everything = [*map(Path.read_bytes, written), *hub.repos["me/model"].values(), f"{printed}{caplog.text}".encode()]
    assert not any(WRITER.encode() in content for content in everything)


@pytest.mark.parametrize(
    ("token", "flags", "message"),
    [
        ("hf_wrong0123456789", ["me/new"], r"no valid token"),
        ("", ["me/new"], "hf auth login"),
        (READER, ["me/new"], "may not write"),
        (READER, ["me/public"], "may not write"),
        (WRITER, ["you/new"], "check the owner's name"),
        (WRITER, ["me/public", "--private"], "exists and is public"),
        (WRITER, ["me/a/b"], "cannot name a repository"),
        (WRITER, ["me/my model"], "cannot name a repository"),
        ("hf_sp\x01it0123456789", ["me/new"], "stray character"),
    ],
)
def test_a_refusal_comes_before_training(token, flags, message, hub, command, capsys, tmp_path, monkeypatch):
    hub.repos["me/public"] = {}
    monkeypatch.setenv("HF_TOKEN", token)
    monkeypatch.setattr("lightning.Trainer.fit", lambda *arguments, **options: pytest.fail("it began to train"))
    line = refusal(command, capsys, "train", REVIEWS, "--output", tmp_path, "--push-to-hub", *flags)
    assert message in line
    assert "0123456789" not in line
    assert hub.repos == {"me/public": {}}


def test_a_mistake_in_the_data_creates_no_repository(hub, command, capsys, tmp_path):
    refusal(command, capsys, "train", REVIEWS, "--label=stars", "--output", tmp_path, "--push-to-hub=me/new")
    assert "--push-to-hub" in refusal(command, capsys, "train", REVIEWS, "--output", tmp_path, "--private")
    assert "not a model folder" in refusal(command, capsys, "push", tmp_path, "me/new")
    assert not hub.repos


@pytest.mark.parametrize("step", ["repos/create", "validate-yaml", "commit"])
def test_a_busy_hub_ends_a_push_with_the_command_that_completes_it(step, hub, command, capsys, model_folder):
    hub.faults[step] = [503]
    line = refusal(command, capsys, "push", model_folder, "me/model")
    assert hub.commits == []
    command(*shlex.split(line.partition("run: ")[2])[1:])
    assert hub.commits == ["me/model"]


def test_the_client_sends_a_large_file_again(hub, command, model_folder, pauses):
    hub.faults["large-files"] = [502, 503]
    command("push", model_folder, "me/model")
    assert hub.repos["me/model"]["model.safetensors"] == (model_folder / "model.safetensors").read_bytes()
    assert len(pauses) == 2


def test_a_failed_push_keeps_the_folder_and_says_how_to_retry(hub, command, capsys, tmp_path):
    folder, hub.down = tmp_path / "it's $here", True
    with pytest.warns(UserWarning, match="could not be checked"):
        flags = ["--push-to-hub=me/model", "--private", "--revision=v2", *BRIEFLY]
        line = refusal(command, capsys, "train", REVIEWS, "--output", folder, *flags)
    program, *arguments = shlex.split(line.partition("run: ")[2])
    hub.down = False
    command(*arguments)
    assert (program, hub.private, hub.commits) == ("lightning-swem", {"me/model"}, ["me/model@v2"])
    np.testing.assert_array_equal(scores("me/model", revision="v2"), scores(folder))


@pytest.mark.parametrize("status", [503, 400])
def test_a_module_that_cannot_push_keeps_its_model_and_its_token(status, hub, command, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    hub.tokens["hf_given0123456789"], hub.faults["commit"] = "write", [status]
    with pytest.raises(InputError, match=rf"answered {status} \(No luck for \*\*\*") as caught:
        fitted().push_to_hub("me/model", token="hf_given" + "0123456789")
    assert "hf_given0" not in "".join(traceback.format_exception(caught.value))
    command(*shlex.split(str(caught.value).partition("run: ")[2])[1:])
    assert Predictor.from_pretrained("me/model").labels == ["negative", "positive"]


@pytest.mark.parametrize("keeps_folder", [False, True])
def test_the_callback(keeps_folder, hub, tmp_path):
    module, push = SWEMModule(), PushToHub("me/model", folder=tmp_path / "out" if keeps_folder else None, private=True)
    trainer = quiet_trainer(callbacks=[push, ModelCheckpoint(tmp_path)], enable_checkpointing=True)
    trainer.fit(module, TextDataModule(REVIEWS, batch_size=100))
    trainer.validate(module, TextDataModule(REVIEWS), verbose=False)
    assert (hub.commits, hub.private, (tmp_path / "out").exists()) == (["me/model"], {"me/model"}, keeps_folder)
    assert push.url.endswith(hub.sha("me/model"))
    np.testing.assert_allclose(scores("me/model"), trainer.predict(module, TextDataModule(TEXTS[:5]))[0], atol=1e-4)
    assert WRITER.encode() not in pickle.dumps(push) + next(tmp_path.glob("*.ckpt")).read_bytes()


def test_the_callback_refuses_before_the_first_step_and_pushes_no_trial(hub):
    trainer = quiet_trainer(callbacks=[PushToHub("you/model")])
    with pytest.raises(InputError, match="may not write"):
        trainer.fit(SWEMModule(), TextDataModule(REVIEWS))
    assert trainer.global_step == 0
    quiet_trainer(callbacks=[PushToHub("me/model")], fast_dev_run=True).fit(SWEMModule(), TextDataModule(REVIEWS))
    assert not hub.repos


def test_a_pickled_predictor_fetches_its_very_commit_on_another_machine(hub, command, model_folder):
    command("push", model_folder, "me/pinned")
    predictor = Predictor.from_pretrained("me/pinned", token=READER)
    sent = pickle.dumps(predictor)
    assert READER.encode() not in sent
    hub.repos["me/pinned@earlier"] = dict(hub.repos["me/pinned"])
    fitted(TextDataModule(["a", "b"], [3, 7])).push_to_hub("me/pinned")
    shutil.rmtree(predictor.artifact.folder.parents[1])
    serving._reopen.cache_clear()
    np.testing.assert_array_equal(pickle.loads(sent).predict_proba(TEXTS[:5]), scores(model_folder))


def test_training_does_not_wait_for_a_rate_limit(hub, command, tmp_path, pauses):
    hub.faults["repos/create"] = [(429, 280)]
    with pytest.warns(UserWarning, match="could not be checked, because the Hub answered 429"):
        command("train", REVIEWS, "--output", tmp_path, "--push-to-hub=me/model", *BRIEFLY)
    assert (pauses, hub.commits) == ([], ["me/model"])


def test_a_silent_hub_is_given_up(hub, command, capsys, model_folder, monkeypatch):
    monkeypatch.setattr("lightning_swem.artifact.hub.TIMEOUT_SECONDS", 0.2)
    hub.silent = "/api/"
    assert "cannot be reached (timed out)" in refusal(command, capsys, "push", model_folder, "me/model")


@pytest.mark.parametrize("step", ["xet-write-token", "xet-store"])
@pytest.mark.parametrize("status", [401, 403])
def test_a_refusal_by_xet_names_its_status(step, status, hub, command, capsys, model_folder, monkeypatch, pauses):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_XET", False)
    hub.faults[step] = [status] * 100
    line = refusal(command, capsys, "push", model_folder, "me/model")
    assert f"({status}" in line
    assert "cannot be reached" not in line
    assert any(step in path for path in hub.requests)
    assert (pauses, hub.commits) == ([], [])


@pytest.mark.parametrize(("flags", "visibility"), [([], "private"), (["--public"], "public")])
def test_a_new_repository_is_private_unless_asked_and_the_command_says_which(
    flags, visibility, hub, command, model_folder, tmp_path
):
    pushed = command("push", model_folder, "me/pushed", *flags)
    trained = command("train", REVIEWS, "--output", tmp_path, "--push-to-hub=me/trained", *flags, *BRIEFLY)
    assert hub.private == (set() if flags else {"me/pushed", "me/trained"})
    again = command("push", model_folder, "me/pushed", *([] if flags else ["--public"]))  # which changes nothing
    for printed in (pushed, trained, again):
        assert printed.out.endswith(f"The repository is {visibility}.\n")


def test_so_it_is_from_python(hub):
    module = SWEMModule()
    quiet_trainer(callbacks=[PushToHub("me/callback")]).fit(module, TextDataModule(REVIEWS, batch_size=100))
    module.push_to_hub("me/method")
    module.push_to_hub("me/open", private=False)
    assert (set(hub.repos), hub.private) == ({"me/callback", "me/method", "me/open"}, {"me/callback", "me/method"})
