"""The package as users get it: a wheel or a git URL, outside the checkout, in a folder that they cannot write to.

Nothing is downloaded. An environment borrows its dependencies from ours, and the small one only those that it declares.
"""

import ast
import json
import os
import shutil
import sys
import sysconfig
import tarfile
import tomllib
import venv
import zipfile
from importlib.metadata import distributions, packages_distributions
from pathlib import Path

import fasttext
import numpy as np
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from xopen import xopen

from lightning_swem.core.environment import REMEDIES
from tests.formats import keep
from tests.helpers import LABELS, REVIEWS, ROOT, TEXTS, contents, python, read_json, run, write_jsonl

SMALL = "packaging/lite"
OUR_LIBRARIES = sysconfig.get_path("purelib")
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]
# Root ignores permissions, unless it gives that up.
IS_ROOT = os.name != "nt" and os.geteuid() == 0
AS_A_USER = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] if IS_ROOT else []


def project(folder):
    return tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"]


def test_the_small_install_asks_for_what_the_whole_does_but_less():
    small, whole = project(SMALL), project(".")
    assert set(small["dependencies"]) < set(whole["dependencies"])
    assert small["optional-dependencies"].items() <= whole["optional-dependencies"].items()
    assert small["requires-python"] == whole["requires-python"]


@pytest.mark.slow
def test_the_small_install_can_stand_beside_transformers_4_and_our_newest_libraries():
    folder = os.environ.get("TRANSFORMERS_4") or pytest.skip("`make test-slow` installs transformers 4")
    for requirement in map(Requirement, project(SMALL)["dependencies"]):
        for library in distributions(name=requirement.name, path=[folder, OUR_LIBRARIES]):
            assert library.version in requirement.specifier, requirement


def test_every_library_that_the_small_install_lacks_has_a_remedy():
    nodes = [
        node for path in (ROOT / "lightning_swem").rglob("*.py") for node in ast.walk(ast.parse(path.read_bytes()))
    ]
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    libraries = {module.partition(".")[0] for module in modules} - sys.stdlib_module_names - {"lightning_swem"}
    small, owners = needed_by(project(SMALL)["dependencies"]), packages_distributions()
    lacking = {name for name in libraries if not small.keys() & map(canonicalize_name, owners.get(name, ()))}
    assert lacking == REMEDIES.keys()


def needed_by(requirements, places=(OUR_LIBRARIES,)):
    """The installed distributions that these bring, by name."""
    found, waiting = {}, list(map(Requirement, requirements))
    while waiting:
        name = canonicalize_name((requirement := waiting.pop()).name)
        if name not in found and (not requirement.marker or requirement.marker.evaluate({"extra": ""})):
            found[name] = next(distributions(name=name, path=list(places)))
            waiting += map(Requirement, found[name].requires or ())
    return found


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


def built(kind, folder, output):
    python(f"import hatchling.build; hatchling.build.build_{kind}({str(output)!r})", cwd=folder)
    (path,) = output.iterdir()
    return path


class Environment:
    def __init__(self, folder):
        self.home, self.work, self.cache = folder / "environment", folder / "work", folder / "cache"
        venv.create(self.home, symlinks=True)
        (self.site,) = self.home.glob("lib/*/site-packages")
        self.work.mkdir()

    def pip(self, *arguments):
        run("chmod", "-R", "u+w", self.site)
        run(self.home / "bin" / "python", "-m", "pip", *arguments, cwd=self.work, env={"PYTHONPATH": OUR_LIBRARIES})

    def install(self, target):
        self.pip("install", *OFFLINE, "--no-compile", "--ignore-installed", target)
        run("chmod", "-R", "a-w", self.site)

    def borrow(self, requirements):
        """The oldest releases that they allow, which `make test-slow` installs. Gives the links that it made."""
        places = [*filter(None, [os.environ.get("LITE_OLDEST")]), OUR_LIBRARIES]
        links = {
            self.site / file.parts[0]: library.locate_file(file.parts[0])
            for library in needed_by(requirements, places).values()
            for file in library.files
            if file.parts[0] not in ("..", "__pycache__")
        }
        for link, target in links.items():
            link.symlink_to(target)
        return links

    def use(self, program, *arguments, **options):
        env = {"XDG_CACHE_HOME": str(self.cache), "PYTHONPATH": ""}
        return run(*AS_A_USER, self.home / "bin" / program, *arguments, cwd=self.work, env=env, **options)

    def refusal(self, *arguments):
        result = self.use("lightning-swem", *arguments, check=False)
        assert (result.returncode, "Traceback" in result.stderr) == (2, False), result.stderr
        return result.stderr.splitlines()[-1]


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="uses POSIX permissions")
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_small_install_scores_and_then_the_whole_trains(source, repository, model_folder, predictor, hub, tmp_path):
    small, whole = f"git+{repository.as_uri()}#subdirectory={SMALL}", f"git+{repository.as_uri()}"
    if source == "wheel":
        small, whole = built("wheel", repository / SMALL, tmp_path / "a"), built("wheel", repository, tmp_path / "b")
    environment = Environment(tmp_path)
    links = environment.borrow(project(SMALL)["dependencies"])
    assert not {"torch", "lightning", "pyarrow", "scipy"} & {link.name for link in links}
    shutil.copy(REVIEWS, environment.work)

    environment.install(small)
    assert not (environment.home / "bin" / "lightning").exists()
    printed = environment.use("lightning-swem", "predict", model_folder, input="\n".join(TEXTS)).stdout
    assert [json.loads(line)["label"] for line in printed.splitlines()] == predictor.predict(TEXTS)
    assert "install the whole lightning-swem" in environment.refusal("train", "reviews.csv", "--output=model")
    if source == "wheel":
        check_filtering(environment, model_folder, predictor)
        check_fasttexts_model(environment)
        check_compiled_pairs(environment)
        check_downloads(environment, model_folder, predictor, hub)
        check_advice(environment, model_folder)
    else:  # as the guide has it; above, the whole goes over the small one
        environment.pip("uninstall", "--yes", "lightning-swem-lite")
        assert not (environment.site / "lightning_swem").exists()

    run("chmod", "-R", "u+w", environment.site)
    for link in links:  # pip would upgrade them
        link.unlink()
    # The editable install among our libraries stays unseen, because its own .pth file is not read.
    (environment.site / "dependencies.pth").write_text(OUR_LIBRARIES)
    environment.install(whole)
    check_training(environment, ["run", "yelp", "--data"] if source == "wheel" else ["train"])
    run("chmod", "-R", "u+w", environment.site)


def check_filtering(environment, model_folder, predictor):
    rows = write_jsonl(environment.work / "rows.jsonl", {"text": TEXTS})
    with xopen(environment.work / "rows.jsonl.zst", "wb") as packed:
        packed.write(rows.read_bytes())
    environment.use("lightning-swem", "filter", model_folder, "rows.jsonl.zst", "--output=scored", "--workers=1")
    with xopen(environment.work / "scored" / "rows.jsonl.zst") as scored:
        assert [json.loads(line)["label"] for line in scored] == predictor.predict(TEXTS)


def check_fasttexts_model(environment):
    (lines := environment.work / "train.txt").write_text("".join(map("__label__{} {}\n".format, LABELS, TEXTS)))
    theirs = fasttext.train_supervised(str(lines), dim=10, thread=1, verbose=0)
    theirs.save_model(str(environment.work / "model.bin"))
    program = "import lightning_swem.fasttext as fasttext; print(*fasttext.load_model('model.bin').predict('rude')[1])"
    assert float(environment.use("python", "-c", program).stdout) == pytest.approx(
        theirs.predict("rude")[1][0], abs=1e-4
    )


SCORING_PAIRS = """
import sys
from lightning_swem import Predictor
folder, *texts = sys.argv[1:]
print(Predictor.from_pretrained(folder).predict_proba(texts * 9999, texts[::-1] * 9999)[: len(texts)].tolist())
"""


def check_compiled_pairs(environment):
    """So many that Numba compiles the kernels, whose hashes must not depend on its release."""
    folder = ROOT / "tests" / "formats" / "v2" / "pair-aligned"
    printed = environment.use("python", "-c", SCORING_PAIRS, folder / "model", *keep.PROBES).stdout
    np.testing.assert_allclose(json.loads(printed), read_json(folder / "expected.json")["outputs"], atol=1e-5)


DOWNLOADING = """
import sys
from lightning_swem import InputError, Predictor
from lightning_swem.artifact import hub
hub.TIMEOUT_SECONDS = 1
for name in sys.argv[1:]:
    try:
        print(*Predictor.from_pretrained(name).predict(["so rude"]))
    except InputError as error:
        print(error)
"""


def check_downloads(environment, model_folder, predictor, hub):
    """The Hub's client has changed its HTTP library with each major release."""
    hub.repos["me/small"] = contents(model_folder)
    hub.faults, hub.silent = {"/api/models/me/small": [429]}, "me/silent"
    names = ["me/small", "me/small", "me/small:none.bin", "me/none", "me/silent"]
    printed = environment.use("python", "-c", DOWNLOADING, *names).stdout
    rate_limit, label, no_file, no_model, silence = printed.splitlines()
    assert "the Hub answered 429" in rate_limit
    assert [label] == predictor.predict(["so rude"])
    assert no_file == "me/small has no file none.bin on the Hub."
    assert "neither a local path nor a model" in no_model
    assert "cannot be reached" in silence


ADVISED = """
import importlib.util, lightning_swem, lightning_swem.fasttext
assert importlib.util.find_spec("torch") is None
for line in (
    "import torch",
    "from lightning_swem import SWEMModule",
    "lightning_swem.train('reviews.csv')",
    "lightning_swem.fasttext.train_supervised('train.txt')",
):
    try:
        exec(line)
    except ModuleNotFoundError as error:
        print(error)
"""


def check_advice(environment, model_folder):
    (environment.work / "rows.parquet").write_bytes(b"PAR1")
    assert "`pip install pyarrow`" in environment.refusal("predict", model_folder, "rows.parquet")
    assert "`pip install pyarrow`" in environment.refusal("filter", model_folder, "rows.parquet", "--output=other")
    assert "`pip install starlette uvicorn`" in environment.refusal("serve", model_folder, "--port=0")
    assert "serve" in environment.use("lightning-swem", "--help").stdout
    others, *ours = environment.use("python", "-c", ADVISED).stdout.splitlines()
    assert others == "No module named 'torch'"
    assert sum("install the whole lightning-swem" in line for line in ours) == 3


def check_training(environment, start):
    use = environment.use
    where = Path(use("python", "-c", "import lightning_swem; print(lightning_swem.__path__[0])").stdout.strip())
    assert where == environment.site / "lightning_swem"
    assert "PermissionError" in use("python", "-c", f"open({str(where / 'x')!r}, 'w')", check=False).stderr
    use("lightning-swem", *start, "reviews.csv", "--output", "model", "--epochs=3")
    assert json.loads(use("lightning-swem", "predict", "model", input="Great food.\n").stdout)["label"] == "positive"
    assert "## Results" in (environment.work / "model" / "README.md").read_text()
    assert "usage: lightning run" in use("lightning", "--help").stdout
    assert list(environment.cache.rglob("*.nbi")), "the kernels must be cached in the user's own folder"


@pytest.mark.slow
def test_the_small_ones_sdist_builds_the_wholes_files(repository, tmp_path):
    def files(wheel):
        with zipfile.ZipFile(wheel) as archive:
            return {name: archive.read(name) for name in archive.namelist() if ".dist-info/" not in name}

    with tarfile.open(built("sdist", repository / SMALL, tmp_path / "sdist")) as archive:
        archive.extractall(tmp_path / "unpacked", filter="data")
    small = built("wheel", next((tmp_path / "unpacked").iterdir()), tmp_path / "small")
    assert files(small) == files(built("wheel", repository, tmp_path / "whole"))
