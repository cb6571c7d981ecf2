"""What all commands share: notices, one-sentence errors, and parsers that give them."""

import argparse
import errno
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

from lightning_swem.cli.writing import say
from lightning_swem.core.errors import InputError
from lightning_swem.core.files import cause_of
from lightning_swem.core.interruptions import interruptible, is_lack_of_memory
from lightning_swem.core.launch import is_first_process
from lightning_swem.core.libraries import what_to_install
from lightning_swem.core.notices import LOGGER

_WRONG_PATHS = (FileExistsError, FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError)


class _Store(argparse.Action):
    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, flag: str | None = None) -> None:
        if flag is not None:
            takes_several = "commas" in (self.help or "") or "," in str(self.metavar)
            parser.refuse_conflict(self.option_strings[0], values, takes_several)
        setattr(namespace, self.dest, values)


class _Switch(argparse.BooleanOptionalAction):
    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, flag: str | None = None) -> None:
        parser.refuse_conflict(self.option_strings[0], flag)
        super().__call__(parser, namespace, values, flag)


class Parser(argparse.ArgumentParser):
    """It parses one command line. argparse alone would keep the last value of a repeated flag, and drop the others."""

    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a later release adds a flag like it.
        super().__init__(allow_abbrev=False, **options)
        self.source: str | None = None  # what the command works on, for a message
        self._given: dict[tuple[str, int], Any] = {}
        self.register("action", None, _Store)
        self.register("action", "store", _Store)
        self.register("action", argparse.BooleanOptionalAction, _Switch)

    def refuse_conflict(self, flag: str, value: Any, takes_several: bool = False, scope: int = 0) -> None:
        """Raise if this flag has had another value within the same `scope`, such as one item of a list."""
        first = self._given.setdefault((flag, scope), value)
        if first is value or first == value:
            return
        advice = "give it once, with commas between several values" if takes_several else "give it once"
        raise InputError(f"{flag} is given twice, as {str(first)!r} and as {str(value)!r}; {advice}.")

    def parse_args(self, *arguments: Any, **options: Any) -> Any:
        return self._noted(super().parse_args(*arguments, **options))

    def parse_intermixed_args(self, *arguments: Any, **options: Any) -> Any:
        return self._noted(super().parse_intermixed_args(*arguments, **options))

    def _noted(self, parsed: argparse.Namespace) -> argparse.Namespace:
        source = next(filter(None, map(vars(parsed).get, ("data", "file", "model"))), None)
        self.source = f"{source[0]}{' and the rest' * (len(source) > 1)}" if isinstance(source, list) else source
        return parsed

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`.")


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(f"note: {record.getMessage()}", sys.stderr)


@contextmanager
def reporting_errors(parser: Parser | None = None) -> Iterator[None]:
    """End the process with a sentence, not a traceback, when the user's input or machine is at fault."""
    LOGGER.addHandler(handler := _Notes())
    try:
        with interruptible():
            yield
        sys.stdout.flush()
    except KeyboardInterrupt as interrupt:
        if is_first_process():
            say(" ".join(["Interrupted.", *getattr(interrupt, "__notes__", ())]), sys.stderr)
        sys.exit(130)
    except Exception as error:
        if _is_closed_pipe(error):  # the reader, such as `head`, has all that it wants
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(141)
        if (verdict := _explained(error, parser.source if parser else None)) is None:
            raise
        say(" ".join([f"error: {verdict[0]}", *getattr(error, "__notes__", ())]), sys.stderr)
        sys.exit(verdict[1])
    finally:
        LOGGER.removeHandler(handler)


def _is_closed_pipe(error: Exception) -> bool:
    is_windows_way = sys.platform == "win32" and isinstance(error, OSError) and error.errno == errno.EINVAL
    return isinstance(error, BrokenPipeError) or (is_windows_way and not getattr(error, "filename", None))


def _explained(error: Exception, source: str | None) -> tuple[str, int] | None:
    """A sentence and an exit status, unless the fault is our own."""
    if is_lack_of_memory(error):
        work = f" to work on {'standard input' if source == '-' else source}" if source else ""
        return f"There is not enough memory{work}; allow more, or use shorter texts, fewer rows or a smaller model.", 2
    if isinstance(error, InputError):
        return str(error), 2
    if isinstance(error, ModuleNotFoundError) and (advice := what_to_install(error.name)):
        return advice, 2
    if isinstance(error, OSError):
        sentence = f"{error.strerror}: {error.filename}." if error.filename else cause_of(error)
        return sentence, 2 if isinstance(error, _WRONG_PATHS) else 1
    return None


def data_source(paths: list[str]) -> str | list[Path]:
    """What a command's one or several paths stand for. To `open_source`, a list of strings would be texts."""
    return paths[0] if len(paths) == 1 else list(map(Path, paths))
