"""A stand-in for the ways in which Windows' files differ."""

import errno
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import filelock  # noqa: F401, which must find fcntl while it is imported

from lightning_swem.core import files


def as_on_windows(monkeypatch):
    """No fcntl, chown or swap of folders, and an open file is neither replaced nor deleted.

    Returns, by path, for how many more tries another program has that file open.
    """
    in_use = {}

    def guarded(function):
        def call(*paths, **options):
            for path in (Path(path).absolute() for path in paths):
                if in_use.get(path, 0) > 0:
                    in_use[path] -= 1
                    error = PermissionError(errno.EACCES, "Access is denied", str(paths[0]))
                    error.winerror = 5
                    raise error
            return function(*paths, **options)

        return call

    for name in ("replace", "rename", "unlink"):
        monkeypatch.setattr(os, name, guarded(getattr(os, name)))
    monkeypatch.delattr(os, "chown", raising=False)
    monkeypatch.setitem(sys.modules, "fcntl", None)
    for module in ("artifact.saving", "cli.console"):
        on_windows = SimpleNamespace(**vars(sys) | {"platform": "win32"})
        monkeypatch.setattr(f"lightning_swem.{module}.sys", on_windows)
    monkeypatch.setattr(files.move.retry, "stop", lambda state: state.attempt_number > 3)
    monkeypatch.setattr(files.move.retry, "sleep", lambda seconds: None)
    return in_use
