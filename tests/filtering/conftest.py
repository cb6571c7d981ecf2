import pytest


@pytest.fixture(autouse=True)
def place(model_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "M").symlink_to(model_folder)


@pytest.fixture
def filter_(command):
    """Runs `lightning-swem filter` into the folder "out"."""
    return lambda line, model="M": command("filter", model, "--output", "out", *line.split())
