"""What all commands share: the argument parser, and printing notices and errors as single sentences."""

import argparse
import errno
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

from lightning_swem.cli.writing import say
from lightning_swem.core.environment import is_first_process, what_to_install
from lightning_swem.core.errors import InputError, interruptible, is_lack_of_memory
from lightning_swem.core.files import cause_of
from lightning_swem.core.notices import LOGGER
from lightning_swem.core.options import check_options

# The flags that are checked as soon as they are parsed. `Settings` checks its own.
_CHECKED = "count megabytes min_score port rows seed threshold top_k workers"
_PATH_ERRORS = (FileExistsError, FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError)


class _StoreOnce(argparse.Action):
    def __call__(self, parser: Any, namespace: argparse.Namespace, values: object, flag: str | None = None) -> None:
        if flag:
            takes_several = "commas" in str(self.help) or "," in str(self.metavar)
            parser.refuse_conflict(self.option_strings[0], values, takes_several)
        setattr(namespace, self.dest, values)


class _SwitchOnce(argparse.BooleanOptionalAction):
    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, flag: str | None = None) -> None:
        parser.refuse_conflict(self.option_strings[0], flag)
        super().__call__(parser, namespace, values, flag)


class Parser(argparse.ArgumentParser):
    """A parser for one command line. It refuses a repeated flag, of which argparse would keep only the last value."""

    def __init__(self, program: str, description: str | None, arguments: Sequence[str] | None) -> None:
        # An abbreviation that works today would break when a later release adds a similar flag.
        super().__init__(program, description=description, allow_abbrev=False)
        self.arguments = list(sys.argv[1:] if arguments is None else arguments)
        self._first_values: dict[tuple, object] = {}  # by flag and scope
        self.register("action", None, _StoreOnce)
        self.register("action", argparse.BooleanOptionalAction, _SwitchOnce)

    def parse(self) -> argparse.Namespace:
        """Parse the command line. Any paths under `data` become one source, as `open_source` takes it."""
        parsed = self.parse_intermixed_args(self.arguments)
        check_options({name: vars(parsed).get(name) for name in _CHECKED.split()})
        paths = vars(parsed).get("data")
        if isinstance(paths, list):  # a list of strings would be taken for texts
            parsed.data = paths[0] if len(paths) == 1 else list(map(Path, paths)) or self.get_default("data")
        return parsed

    def refuse_conflict(self, flag: str, value: object, takes_several: bool = False, scope: int = 0) -> None:
        """Raise if this flag has had another value within the same `scope`, such as one item of a list."""
        first = self._first_values.setdefault((flag, scope), value)
        if first is not value and first != value:  # NaN is unequal to itself
            advice = ", with commas between several values" if takes_several else ""
            raise InputError(f"{flag} is given twice, as {str(first)!r} and as {str(value)!r}; give it once{advice}.")

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`.")


class _NoticePrinter(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(f"note: {record.getMessage()}", sys.stderr)


@contextmanager
def reporting_errors() -> Iterator[None]:
    """End the process with a sentence, not a traceback, when the user's input or machine is at fault."""
    handler = _NoticePrinter()
    LOGGER.addHandler(handler)
    try:
        with interruptible():
            yield
        sys.stdout.flush()
    except KeyboardInterrupt as interrupt:
        if is_first_process():
            _say_with_notes("Interrupted.", interrupt)
        sys.exit(130)
    except Exception as error:
        status = 2
        if _is_closed_pipe(error):  # the reader, such as `head`, has all that it wants
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(141)
        elif is_lack_of_memory(error):
            sentence = "There is not enough memory; allow more, or use shorter texts, fewer rows or a smaller model."
        elif isinstance(error, InputError):
            sentence = str(error)
        elif isinstance(error, ModuleNotFoundError) and (advice := what_to_install(error.name)):
            sentence = advice
        elif isinstance(error, OSError):
            sentence = f"{error.strerror}: {error.filename}." if error.filename else cause_of(error)
            status = 2 if isinstance(error, _PATH_ERRORS) else 1
        else:
            raise
        _say_with_notes(f"error: {sentence}", error)
        sys.exit(status)
    finally:
        LOGGER.removeHandler(handler)


def _say_with_notes(sentence: str, error: BaseException) -> None:
    say(" ".join([sentence, *getattr(error, "__notes__", ())]), sys.stderr)


def _is_closed_pipe(error: Exception) -> bool:
    if sys.platform == "win32" and isinstance(error, OSError) and error.errno == errno.EINVAL:
        return not error.filename
    return isinstance(error, BrokenPipeError)
