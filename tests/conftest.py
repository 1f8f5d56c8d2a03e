import os

import pyopencl as cl
import pytest
import small_models

from cldelegate.codegen.target import FAMILIES
from cldelegate.runtime import buffers, devices, programs


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run the lifetime tests at their full counts")


@pytest.fixture(scope="session", autouse=True)
def isolated_cache(tmp_path_factory):
    """Tests, and the processes that they start, never see the user's cache or tuning files."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CLDELEGATE_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("CLDELEGATE_TUNING", str(tmp_path_factory.mktemp("tuning")))
        patch.delenv("CLDELEGATE_CACHE_MB", raising=False)
        yield


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    """A cache folder for one test alone. It does not exist yet."""
    monkeypatch.setenv("CLDELEGATE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def device(isolated_cache):
    """The default OpenCL device; CLDELEGATE_DEVICE picks another."""
    chosen = devices.select_device()
    if chosen is None:
        pytest.fail(f"the tests need an OpenCL device: {devices.INSTALL_ADVICE}")
    return chosen


@pytest.fixture(scope="session")
def cpu_device(isolated_cache):
    """The CPU's OpenCL, which `with_target` turns into a stand-in for any GPU."""
    if not any(device.facts.kind == "cpu" for device in devices.list_devices()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no OpenCL runtime for the CPU")
    return devices.select_device("cpu")


@pytest.fixture(scope="session")
def gpu_like_device(device):
    """The default device if it is a GPU, else the CPU with a small GPU's kernels and transfers."""
    return device.with_target(FAMILIES["generic"]) if device.target.is_cpu else device


@pytest.fixture
def direct_device(gpu_like_device, monkeypatch):
    """One whose kernels write small results to the host, as NVIDIA's do. A CPU's mapped memory serves as well."""
    if gpu_like_device.facts.kind == "cpu":
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR
        monkeypatch.setattr(buffers.Queue, "host_buffer", lambda queue, size: cl.Buffer(queue.cl.context, flags, size))
    return gpu_like_device


@pytest.fixture(params=["device", "gpu_like_device", "direct_device"])
def any_device(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def compiled_here(monkeypatch):
    """The sources that reach this process's compiler."""
    sources, compile_source = [], programs._compile
    monkeypatch.setattr(programs, "_compile", lambda *given: sources.append(given[1]) or compile_source(*given))
    return sources


@pytest.fixture
def count(request):
    """Picks the quick or, with --full, the full one of two counts."""
    return lambda quick, full: full if request.config.getoption("--full") else quick


@pytest.fixture(scope="session")
def model_path(tmp_path_factory):
    """A small model whose result is large enough to come back in pinned memory."""
    path = tmp_path_factory.mktemp("model") / "convolutions.tflite"
    path.write_bytes(small_models.convolutions(size=128))
    return path
