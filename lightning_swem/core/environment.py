"""What a process finds around it: its rank, its processor, and which modules it can import."""

import os
import platform
import re
import sys
from contextlib import suppress
from pathlib import Path

_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "NODE_RANK", "GROUP_RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK")

_FULL_INSTALL = "install the whole lightning-swem in place of lightning-swem-lite, with `pip install .` in a checkout"
_SERVE_EXTRA = "run `pip install starlette uvicorn`, or install lightning-swem with its extra, as in .[serve]"
# How to get each library that the small install lacks, by the name that it is imported under.
REMEDIES = {
    "datasets": _FULL_INSTALL,
    "jsonargparse": _FULL_INSTALL,
    "lightning": _FULL_INSTALL,
    "matplotlib": _FULL_INSTALL,
    "dateutil": _FULL_INSTALL,
    "optuna": _FULL_INSTALL,
    "scipy": _FULL_INSTALL,
    "sentence_transformers": _FULL_INSTALL,
    "sklearn": _FULL_INSTALL,
    "torchmetrics": _FULL_INSTALL,
    "torch": _FULL_INSTALL,
    "transformers": _FULL_INSTALL,
    "pyarrow": f"run `pip install pyarrow`, or {_FULL_INSTALL}",
    "python_calamine": f"run `pip install python-calamine`, or {_FULL_INSTALL}",
    "starlette": _SERVE_EXTRA,
    "uvicorn": _SERVE_EXTRA,
    "openai": "run `pip install openai`, or install lightning-swem with its extra, as in .[llm]",
    "onnx": "run `pip install onnx`, or install lightning-swem with its extra, as in .[onnx]",
    "gensim": "run `pip install gensim`, or install lightning-swem with its extra, as in .[word2vec]",
}


def is_first_process() -> bool:
    """Return whether this is rank zero, which can be asked before there is a Trainer."""
    return all(os.getenv(name, "0") == "0" for name in _RANK_VARIABLES)


def launched_layout() -> dict[str, int]:
    """Return the Trainer's `devices` and `num_nodes` as torchrun has started them, or else one device."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return {"devices": 1}
    devices = int(os.environ["LOCAL_WORLD_SIZE"])
    return {"devices": devices, "num_nodes": int(os.environ["WORLD_SIZE"]) // devices}


def processor() -> str:
    """Return the CPU's name, to say what a speed was measured on."""
    with suppress(OSError, IndexError):
        return re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    return platform.processor() or platform.machine()


def what_to_install(module: str | None) -> str | None:
    """Return a sentence about a missing module, or None if every install has it."""
    library = str(module).partition(".")[0]
    return f"This needs {library}, which is not installed; {REMEDIES[library]}." if library in REMEDIES else None


class _MissingLibraryFinder:
    """A module finder that Python asks last, and so only about what is missing."""

    def find_spec(self, name: str, *_: object) -> None:
        importer = sys._getframe(1)
        while importer.f_back and importer.f_code.co_filename.startswith("<frozen importlib._bootstrap"):
            importer = importer.f_back
        if name in REMEDIES and str(importer.f_globals.get("__name__")).startswith("lightning_swem."):
            raise ModuleNotFoundError(what_to_install(name), name=name)


def advise_on_missing_libraries() -> None:
    """Make each of this package's lazy imports say what to install if it fails. Others' imports fail as usual."""
    sys.meta_path.append(_MissingLibraryFinder())
