"""What a step that never waits needs of torch and Lightning that has no public interface. Each way round waits."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from torch import Tensor

from lightning_swem.training import internals

_SIGTERM_CHECK = "_broadcast_sigterm_tensor"


def stored_rows(gradient: Tensor) -> tuple[Tensor, Tensor]:
    """A sparse gradient's rows (rows,), in any order and with any repeats, and their values (rows, width)."""
    indices, values = internals._found(gradient, "_indices"), internals._found(gradient, "_values")
    return (indices()[0], values()) if indices and values else internals.distinct_rows(gradient)


def times_changed(tensor: Tensor) -> int | None:
    """In place; None if that is not known."""
    return internals._found(tensor, "_version")


@contextmanager
def sigterm_checked_only_if(trainer: object, has_come: Callable[[], bool]) -> Iterator[None]:
    """Before each batch, Lightning tells every rank through the device whether the first has had a SIGTERM."""
    loop = internals._found(trainer, "fit_loop.epoch_loop")
    if (check := internals._found(loop, _SIGTERM_CHECK)) is None:
        yield
        return
    setattr(loop, _SIGTERM_CHECK, lambda: has_come() and check())
    try:
        yield
    finally:
        delattr(loop, _SIGTERM_CHECK)
