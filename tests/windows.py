"""A stand-in for the ways in which Windows' files differ."""

import errno
import os
import sys
from pathlib import Path
from types import SimpleNamespace


def as_on_windows(monkeypatch):
    """No chown and no swap of folders, and an open file is neither replaced nor deleted.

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
    for module in ("artifact.saving", "cli.console"):
        on_windows = SimpleNamespace(**vars(sys) | {"platform": "win32"})
        monkeypatch.setattr(f"lightning_swem.{module}.sys", on_windows)
    monkeypatch.setattr("lightning_swem.core.files.sleep", lambda seconds: None)
    return in_use
