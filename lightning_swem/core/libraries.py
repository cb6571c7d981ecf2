"""Saying what to install, when our code imports a library that the small install or a missing extra leaves out."""

import sys
from traceback import walk_stack

_WHOLE = "install the whole lightning-swem in place of lightning-swem-lite, with `pip install .` in a checkout"
_WITH_THE_WHOLE = (
    *("datasets", "jsonargparse", "lightning", "matplotlib", "optuna"),
    *("scipy", "sentence_transformers", "sklearn", "torch", "transformers"),
)


def _extra(name: str, packages: str) -> str:
    return f"run `pip install {packages}`, or install lightning-swem with its extra, as in .[{name}]"


# By the name that a library is imported under.
REMEDIES = {
    **dict.fromkeys(_WITH_THE_WHOLE, _WHOLE),
    "pyarrow": f"run `pip install pyarrow`, or {_WHOLE}",
    "python_calamine": f"run `pip install python-calamine`, or {_WHOLE}",
    **dict.fromkeys(("starlette", "uvicorn"), _extra("serve", "starlette uvicorn")),
    "onnx": _extra("onnx", "onnx"),
    "gensim": _extra("word2vec", "gensim"),
}


def what_to_install(module: str | None) -> str | None:
    """A sentence about this missing module, unless every install has it."""
    library = (module or "").partition(".")[0]
    return f"This needs {library}, which is not installed; {REMEDIES[library]}." if library in REMEDIES else None


class _Adviser:
    """A finder of modules. Python asks it last, so only about what is missing. Others' imports fail as ever."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in REMEDIES and _importer().startswith("lightning_swem."):
            raise ModuleNotFoundError(what_to_install(name), name=name)


def _importer() -> str:
    """The module whose `import` statement is running."""
    frames = (frame for frame, _ in walk_stack(sys._getframe()) if frame.f_globals is not globals())
    outside = (frame for frame in frames if not frame.f_code.co_filename.startswith("<frozen importlib._bootstrap"))
    return next((str(frame.f_globals.get("__name__")) for frame in outside), "")


def advise_on_missing_libraries() -> None:
    """Most imports wait until they are needed, inside many functions. One finder speaks for them all."""
    sys.meta_path.append(_Adviser())
