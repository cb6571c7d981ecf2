"""Downloads from a Hub that is busy, silent or refuses: the real client, against a server on this machine."""

import traceback

import pytest

from lightning_swem import InputError, Predictor, SWEMModule, TextDataModule
from lightning_swem.pretrained.models import resolve_tokenizer
from lightning_swem.text.tokenizer import Tokenizer
from tests.helpers import REVIEWS, contents

TOKEN = "hf_reader0123456789"
CACHE_NOTE = "using the copy in the cache"


@pytest.fixture(autouse=True)
def empty_caches(hub, monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "datasets")


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    """An old and a new repository. Each is a model and a dataset at once, and holds its own name as a word."""

    def files(word):
        folder = tmp_path_factory.mktemp(word)
        SWEMModule(tokenizer=Tokenizer.from_words([word]), labels=[word, "b"]).save_pretrained(folder)
        return contents(folder), {"README.md": b"Rows", "train.csv": f"text,label\n{word},a\nb,b\n".encode()}

    return files("old"), files("new")


READERS = {
    "model": lambda: Predictor.from_pretrained("me/repo").labels,
    "tokenizer": lambda: resolve_tokenizer("me/repo").words,
    "dataset": lambda: TextDataModule("me/repo", validation_fraction=0).corpus.splits["train"].texts,
}


@pytest.fixture(params=READERS)
def read(request, hub, versions):
    """Reads a repository whose old commit is in the cache, and which has a new one."""
    old, new = (version[request.param == "dataset"] for version in versions)
    hub.repos["me/repo"] = old
    assert "old" in READERS[request.param]()
    hub.repos["me/repo"] = new
    return READERS[request.param]


def test_the_cache_serves_with_a_note_only_while_the_hub_fails(read, hub, pauses, caplog):
    hub.faults = {"/api/": [503]}
    assert "old" in read()
    assert "new" in read()
    (note,) = [message for message in caplog.messages if CACHE_NOTE in message]
    assert note.startswith("me/repo could not be downloaded: the Hub answered 503")
    assert pauses == []


def test_offline_mode_takes_the_cache_at_once_and_without_a_note(hub, model_folder, monkeypatch, pauses, caplog):
    hub.repos["me/repo"] = contents(model_folder)
    labels = READERS["model"]()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert (READERS["model"](), pauses, caplog.messages) == (labels, [], [])
    with pytest.raises(InputError, match="me/other could not be downloaded: HF_HUB_OFFLINE is set"):
        Predictor.from_pretrained("me/other")


@pytest.mark.parametrize("kind", READERS)
def test_a_gated_repository(kind, hub, versions, monkeypatch):
    hub.repos["me/repo"], hub.gated, hub.tokens = versions[1][kind == "dataset"], {"me/repo"}, {TOKEN: "read"}
    for token in ("", "hf_stranger"):
        monkeypatch.setenv("HF_TOKEN", token)
        with pytest.raises(InputError, match="me/repo is gated, so it needs access from its page"):
            READERS[kind]()
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert "new" in READERS[kind]()


def test_a_wrong_revision_is_never_served_from_the_cache(hub, model_folder, refusal):
    hub.repos = {"me/repo": {}, "me/repo@v2": contents(model_folder)}
    Predictor.from_pretrained("me/repo", revision="v2")
    del hub.repos["me/repo@v2"]
    assert "me/repo has no branch, tag or commit 'v2'" in refusal("evaluate", "me/repo", REVIEWS, "--revision=v2")


def test_the_client_sits_out_a_rate_limit_on_a_file(hub, model_folder, pauses):
    hub.repos["me/repo"], hub.faults = contents(model_folder), {"/api/": [429], "model.safetensors": [None, (429, 4)]}
    with pytest.raises(InputError, match="could not be downloaded: the Hub answered 429"):
        READERS["model"]()
    assert (READERS["model"](), pauses) == (["negative", "positive"], [5])


def test_a_silent_hub_is_not_waited_for(hub, model_folder, monkeypatch):
    monkeypatch.setattr("lightning_swem.artifact.hub.TIMEOUT_SECONDS", 0.05)
    hub.repos["me/repo"], hub.silent = contents(model_folder), "/api/"
    with pytest.raises(InputError, match=r"cannot be reached \(.*timed out"):
        READERS["model"]()


def test_a_token_that_the_server_quotes_is_not_shown(hub):
    hub.faults = {"/api/": [400]}
    with pytest.raises(InputError, match=r"answered 400 \(No luck for \*\*\*") as caught:
        Predictor.from_pretrained("me/repo", token=TOKEN)
    assert TOKEN not in "".join(traceback.format_exception(caught.value))
