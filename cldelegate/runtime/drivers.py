"""Starts the OpenCL drivers, once for a process. It does not import pyopencl, so that the two can load side by side."""

from __future__ import annotations

import atexit
import ctypes
import functools
import importlib.machinery
import importlib.util
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

from cldelegate.runtime import nvidia

LITERT = "litert"
FORK_ADVICE = "OpenCL does not survive a fork: start workers before the first Interpreter, or with 'spawn'"

_lock = threading.RLock()
_started_in: int | None = None  # the process that started OpenCL
_starter: threading.Thread | None = None
early_contexts: list[int] = []  # handles, which whoever takes them owns


def inherited_by_fork() -> bool:
    """Whether OpenCL was started by a parent of this process. Its threads are gone then, and calls may hang."""
    return _started_in not in (None, os.getpid())


def never_free(*objects: object) -> None:
    """For a forked child, which has none of the driver's threads: freeing may hang there, even at exit."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(objects))


def device_wanted[Spec](spec: Spec | None) -> Spec | str | None:
    """The argument, or else the environment's choice."""
    return (os.environ.get("CLDELEGATE_DEVICE") or None) if spec is None else spec


def names_litert(spec: object) -> bool:
    return isinstance(spec, str) and spec.strip().lower() == LITERT


def starting_for(spec: object) -> AbstractContextManager[None]:
    """Starts the drivers while the block runs, if this choice of device needs them."""
    wanted = device_wanted(spec)
    return nullcontext() if _started_in is not None or names_litert(wanted) else _starting(wanted in (None, "gpu"))


def start() -> None:
    """Returns when the drivers are up."""
    with _starting(wants_gpu=False):
        _wait()


def _wait() -> None:
    if _starter is not None:
        _starter.join()


@functools.cache
def loader() -> ctypes.CDLL:
    """The OpenCL library that pyopencl is linked to."""
    return ctypes.CDLL(_pyopencl_library())


def few_connections() -> AbstractContextManager[None]:
    """NVIDIA's driver opens eight channels to the GPU, which takes half the time of making a context."""
    return _environment("CUDA_DEVICE_MAX_CONNECTIONS", os.environ.get("CUDA_DEVICE_MAX_CONNECTIONS", "1"))


@contextmanager
def _starting(wants_gpu: bool) -> Iterator[None]:
    global _started_in, _starter
    with _lock:
        if _started_in is not None:
            yield
            return
        os.environ["PYOPENCL_HOME"] = os.path.dirname(_pyopencl_library())  # for drivers that pip installed
        thread = threading.Thread(target=_load_drivers, args=(loader(), wants_gpu))
        _started_in = os.getpid()
        _give_pocl_a_folder()
        with _pypi_runtime_visible(), few_connections():
            thread.start()
            _starter = thread
            try:
                yield
            finally:
                _wait()


def _load_drivers(library: ctypes.CDLL, wants_gpu: bool) -> None:
    """NVIDIA's goes first, so that the others load while it makes its context."""
    listing = threading.Thread(target=library.clGetPlatformIDs, args=(0, None, ctypes.byref(ctypes.c_uint())))
    platform = nvidia.start_driver() if wants_gpu else None
    listing.start()
    if platform and (context := nvidia.sole_gpu_context(platform)):
        early_contexts.append(context)
    listing.join()


def _pyopencl_library() -> str:
    package = importlib.util.find_spec("pyopencl")
    library = package and importlib.machinery.PathFinder.find_spec("_cl", package.submodule_search_locations)
    if library is None or library.origin is None:
        raise ModuleNotFoundError("No module named 'pyopencl'", name="pyopencl")
    return library.origin


def _give_pocl_a_folder() -> None:
    """PoCL compiles in a folder under the user's cache, and hides its devices if it cannot write there."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "pocl")
    nearest = next((path for path in (usual, *usual.parents) if os.path.exists(path)), usual)
    if "POCL_CACHE_DIR" not in os.environ and not (os.path.isdir(nearest) and os.access(nearest, os.W_OK)):
        import shutil
        import tempfile

        with suppress(OSError):
            os.environ["POCL_CACHE_DIR"] = folder = tempfile.mkdtemp(prefix="cldelegate-")
            atexit.register(lambda: None if inherited_by_fork() else shutil.rmtree(folder, ignore_errors=True))


def _pypi_runtime_visible() -> AbstractContextManager[None]:
    """Intel's wheel registers its library under a wrong path, so name it to the loader while that looks for drivers."""
    given = os.environ.get("OCL_ICD_FILENAMES", "")
    if "libintelocl" in given or not any(any(Path(each).glob("intel_opencl_rt-*.dist-info")) for each in sys.path):
        return nullcontext()
    from importlib.metadata import files  # slow, and the drivers would wait for it

    libraries = [os.path.abspath(str(x.locate())) for x in files("intel-opencl-rt") or () if x.name == "libintelocl.so"]
    return _environment("OCL_ICD_FILENAMES", os.pathsep.join(filter(None, [given, *libraries])))


@contextmanager
def _environment(name: str, value: str) -> Iterator[None]:
    """Only for a while, so that CUDA and child processes keep the user's own."""
    before = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if before is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = before
