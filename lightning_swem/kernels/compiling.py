"""Compiles kernels, and caches their machine code on disk. Only this and `intrinsics.py` import Numba.

The subclasses here spare Numba work that it would repeat, which is a third of a first run's. All use its internals.
"""

import glob
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock
from numba import typeof, types
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.core.runtime import rtsys

from lightning_swem.kernels import intrinsics

_OPTIONS = {"nopython": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": True}
_REORDERING = {"reassoc", "contract"}  # which vectorises sums; NaN and infinity keep their meaning
_MAX_INLINED_BYTES = 20_000  # of a kernel's bitcode
_MAX_WAIT_SECONDS = 60  # for another process, which may have been suspended

# Numba notices changes to a kernel's own file only, but kernels call each other. So all files go into each one's name.
_SUFFIX = f"_{zlib.crc32(b''.join(path.read_bytes() for path in sorted(Path(__file__).parent.glob('*.py')))):08x}"


class _ForgivingCache(FunctionCache):
    """A cache in which a truncated file or a full disk costs only the time to compile. Numba's own raises."""

    def load_overload(self, sig: object, target_context: object) -> object:
        # Numba's own first imports all that a compiler needs, and SciPy.
        with self._clear_on_error():
            return self._load_overload(sig, target_context)

    def save_overload(self, sig: object, data: object) -> None:
        with self._clear_on_error():
            super().save_overload(sig, data)

    @contextmanager
    def _clear_on_error(self) -> Iterator[None]:
        """Delete all the kernel's files on an error: a new index could otherwise point to code for other types."""
        try:
            yield
        except Exception:  # a damaged pickle can raise almost anything
            with suppress(OSError):
                for path in Path(self.cache_path).glob(f"{glob.escape(self._impl.filename_base)}.*nb[ic]"):
                    path.unlink()


class _Library(JITCodeLibrary):
    """One function's LLVM module. Numba's own optimises each function alone, and then again within each caller."""

    _large_callees: tuple = ()  # kernels, whose code is final

    def add_linking_library(self, library: JITCodeLibrary) -> None:
        if library.name.endswith(_SUFFIX) and len(library._get_module_for_linking().as_bitcode()) > _MAX_INLINED_BYTES:
            self._large_callees += (library,)
        else:
            super().add_linking_library(library)

    def _optimize_final_module(self) -> None:
        is_kernel = self.name.endswith(_SUFFIX)
        if is_kernel:
            super()._optimize_final_module()
        for library in dict.fromkeys(self._large_callees):
            self._final_module.link_in(library._get_module_for_linking(), preserve=True)
        if not is_kernel:  # it runs only as a part of its callers, so it needs no machine code of its own
            self._finalized = True
            self._get_module_for_linking()  # keeps a copy for them
            for function in self._final_module.functions:
                if not function.is_declaration:
                    function.linkage = "available_externally"


class _Dispatcher(CPUDispatcher):
    """A function's compiled versions, one for each set of argument types."""

    _cache: FunctionCache

    def get_call_template(self, args: tuple, kws: dict) -> tuple:  # type: ignore[override]
        """Type a call from another kernel. Each constant, and each width of integer, would get a version of its own."""
        args = tuple(types.int64 if kind in (types.int32, types.uint32) else types.unliteral(kind) for kind in args)
        return super().get_call_template(args, kws)

    @global_compiler_lock
    def compile(self, sig: tuple) -> Callable:
        """Return the entry point for these types. If another process is compiling the kernel, wait for its result."""
        rtsys.initialize(self.targetctx)  # the allocator, which is all that cached code needs
        codegen = self.targetctx.codegen()  # type: ignore[attr-defined]
        with ExitStack() as stack:
            if self._cache.cache_path and sig not in self.overloads:
                lock = FileLock(f"{self._cache.cache_path}/{self.py_func.__name__}.lock", _MAX_WAIT_SECONDS)
                with suppress(OSError, NotImplementedError):
                    stack.enter_context(lock)
            stack.callback(setattr, codegen, "_library_class", codegen._library_class)  # for other uses of Numba
            codegen._library_class = _Library
            return super().compile(sig)

    def specialise(self, example: tuple) -> Callable:
        """Return the entry point for arguments of the `example`'s types."""
        return self.compile(tuple(map(typeof, example)))


def compile_function(function: Callable, kind: str) -> Callable:
    """Return Numba's version of a "kernel", an "exact" kernel, an "inner" function, or an "intrinsic" of `lanes.py`."""
    if kind == "intrinsic":
        return getattr(intrinsics, function.__name__)
    # "nsz" speeds up the other sums. But Numba's `isfinite` looks at x - x, which LLVM may then take for zero.
    flags = _REORDERING if "isfinite" in function.__code__.co_names else _REORDERING | {"nsz"}
    options = _OPTIONS | {"fastmath": kind != "exact" and flags}
    if kind == "inner":
        return _Dispatcher(function, targetoptions=options | {"_nrt": False, "no_cpython_wrapper": True})
    function.__qualname__ += _SUFFIX
    dispatcher = _Dispatcher(function, targetoptions=options)
    with suppress(RuntimeError):  # no writable folder for the cache
        dispatcher._cache = _ForgivingCache(function)  # all that `cache=True` does; it takes no class
    return dispatcher
