import gc
import io
import json
import os
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

from tests.loopback_hub import LoopbackHub

# With these, one slow test downloads a real teacher. A worker of xdist starts from what follows, so it inherits them.
_OWN = {name: value for name, value in os.environ.items() if name.startswith("HF_") and name != "HF_TOKEN"}
USERS_HUB_SETTINGS = json.loads(os.environ.setdefault("TESTS_USERS_HUB_SETTINGS", json.dumps(_OWN)))
# The Hub client reads these when it is imported. With them, no other test leaves this machine or touches its caches.
assert "huggingface_hub" not in sys.modules
HUB = LoopbackHub()
SCRATCH = tempfile.TemporaryDirectory(prefix="lightning-swem-tests-")
for name in ("HF_TOKEN", "HF_HUB_OFFLINE", "HF_HUB_CACHE", "HF_DATASETS_CACHE"):
    os.environ.pop(name, None)
os.environ.update(
    HF_ENDPOINT=HUB.url,
    HF_HOME=f"{SCRATCH.name}/huggingface",
    HF_HUB_DISABLE_XET="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_UPDATE_DOWNLOAD_COUNTS="0",
    LIGHTNING_SWEM_CACHE=f"{SCRATCH.name}/cache",
    ORT_DISABLE_TELEMETRY="1",
    # Tests run side by side, on small data. Those about threads ask for their own.
    OMP_NUM_THREADS="1",
    OPENBLAS_NUM_THREADS="1",
    RAYON_NUM_THREADS="1",
    OMP_WAIT_POLICY="passive",
    PYTHONPATH=os.pathsep.join(filter(None, [str(Path(__file__).parent / "startup"), os.environ.get("PYTHONPATH")])),
)
gc.set_threshold(200_000)  # the imports leave a million objects, and hardly any garbage
pytest.register_assert_rewrite("tests.helpers", "tests.contract.backends")

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


def pytest_configure():
    from lightning_swem.kernels.ahead import prepare_kernels

    prepare_kernels()  # or else whichever test trains first would get its notice


def pytest_collection_finish():
    gc.freeze()  # so that no collection walks over the libraries again
    gc.set_threshold(20_000)


@pytest.fixture
def pauses(monkeypatch):
    """The seconds between the Hub client's attempts, which do not really pass."""
    pauses = []
    monkeypatch.setattr("huggingface_hub.utils._http.time", SimpleNamespace(**vars(time) | {"sleep": pauses.append}))
    return pauses


@pytest.fixture
def hub(monkeypatch, pauses):
    monkeypatch.setattr("datasets.config.USE_PARQUET_EXPORT", False)  # it would ask another host
    yield HUB
    HUB.reset()


@pytest.fixture
def command(capsys):
    """Runs `lightning-swem` in this process, and gives what it printed."""
    from lightning_swem.cli.main import main

    def command(*arguments):
        main(list(map(str, arguments)))
        return capsys.readouterr()

    return command


@pytest.fixture
def refusal(capsys):
    """Runs `lightning-swem` in this process, and gives the error that it ends with."""
    from lightning_swem.cli.main import main

    def refusal(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        assert stop.value.code == 2
        return capsys.readouterr().err.splitlines()[-1]

    return refusal


@pytest.fixture
def stdin(monkeypatch):
    """Sets the bytes of standard input."""
    return lambda content: monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("LIGHTNING_SWEM_DATA"):
        pytest.skip("needs real datasets: set LIGHTNING_SWEM_DATA to their folder")
    return Path(os.environ["LIGHTNING_SWEM_DATA"]).resolve()


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    """The default model, trained on the example reviews. Copy it before changing it."""
    from tests.helpers import fitted

    folder = tmp_path_factory.mktemp("model")
    fitted(epochs=3).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def predictor(model_folder):
    from lightning_swem import Predictor

    return Predictor.from_pretrained(model_folder, threads=1)
