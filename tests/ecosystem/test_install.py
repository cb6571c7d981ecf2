"""The package as users get it: a wheel or a git URL, outside the checkout, in a folder that they cannot write to."""

import json
import os
import shutil
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.helpers import REVIEWS, ROOT, run

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name == "nt", reason="uses POSIX permissions")]
PIP_INSTALL = ["-m", "pip", "install", "--no-deps", "--no-index", "--no-build-isolation", "--no-compile"]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, committed."""
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).stdout.splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for step in (["init"], ["add", "."], [*author, "commit", "--message=Test"]):
        run("git", *step, cwd=folder)
    return folder


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_trains_and_predicts(source, repository, tmp_path):
    home, work = tmp_path / "environment", tmp_path / "work"
    venv.create(home, symlinks=True)
    (site,) = home.glob("lib/*/site-packages")
    # It borrows our dependencies. The editable install among them stays unseen, because its own .pth file is not read.
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    target = f"git+{repository.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", *PIP_INSTALL[3:-1], repository, "--wheel-dir", tmp_path)
        (target,) = tmp_path.glob("*-py3-none-any.whl")
    run(home / "bin" / "python", *PIP_INSTALL, "--ignore-installed", target)
    run("chmod", "-R", "a-w", site)

    # Root ignores permissions, unless it gives that up.
    user = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] if os.geteuid() == 0 else []
    work.mkdir()
    shutil.copy(REVIEWS, work)
    env = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "PYTHONPATH": ""}

    def use(program, *arguments, **options):
        return run(*user, home / "bin" / program, *arguments, cwd=work, env=env, **options)

    where = Path(use("python", "-c", "import lightning_swem; print(lightning_swem.__path__[0])").stdout.strip())
    assert where == site / "lightning_swem"
    assert "PermissionError" in use("python", "-c", f"open({str(where / 'x')!r}, 'w')", check=False).stderr
    start = ("lightning-swem", "run", "yelp", "--data") if source == "wheel" else ("lightning-swem", "train")
    use(*start, "reviews.csv", "--output", "model", "--epochs=3")
    assert json.loads(use("lightning-swem", "predict", "model", input="Great food.\n").stdout)["label"] == "positive"
    assert "## Results" in (work / "model" / "README.md").read_text()
    assert "usage: lightning run" in use("lightning", "--help").stdout
    assert list((tmp_path / "cache").rglob("*.nbi")), "the kernels must be cached in the user's own folder"
    run("chmod", "-R", "u+w", site)
