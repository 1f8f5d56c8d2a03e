"""The cache makes a second start short, and no trouble with it costs more than time."""

import dataclasses
import gc
import os
import signal

import processes
import pytest
import small_models as models
from small_models import assert_right

from cldelegate import Interpreter
from cldelegate.graph import Tensor
from cldelegate.runtime import cache, programs

MODEL, SHAPE = models.convolutions(), (1, 8, 8, 3)
SOURCE = "kernel void one(global int* x) { x[0] = 1; }"
on_posix = pytest.mark.skipif(os.name != "posix", reason="uses POSIX permissions and limits")


@pytest.fixture
def compiles(monkeypatch, empty_cache, compiled_here):
    """The sources that reach the compiler. No program stays in memory, as in a process that has just started."""
    monkeypatch.setattr(programs, "_recent", {})
    monkeypatch.setattr(programs, "PROGRAMS_IN_MEMORY", 0)
    return compiled_here


def start_and_check(device):
    assert_right(Interpreter(model_content=MODEL, device=device, allow_fallback=False), MODEL, SHAPE)


def test_four_processes_fill_a_cache_and_a_fifth_compiles_plans_and_packs_nothing(device, model_path, empty_cache):
    for process in [processes.start("check()", model_path) for _ in range(4)]:
        processes.finish(process)
    work = """
        from cldelegate.runtime import programs
        programs._compile = None
        check()
        print(*sys.modules)
    """
    needless = {"jinja2", "flatbuffers", "ai_edge_litert.schema_py_generated", "typer", "rich", "PIL", "statistics"}
    needless |= {f"cldelegate.{name}" for name in ("reader", "planner", "ops", "schema", "graph", "runtime.compilers")}
    assert not needless & set(processes.run(work, model_path).split())


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda whole: whole[: len(whole) // 2], lambda whole: bytes([whole[0] ^ 1]) + whole[1:]],
    ids=["empty", "cut", "flipped"],
)
def test_damaged_entries_are_replaced(device, empty_cache, compiles, damage):
    start_and_check(device)
    for path in empty_cache.iterdir():
        path.write_bytes(damage(path.read_bytes()))
    start_and_check(device)
    start_and_check(device)
    assert len(compiles) == 2


@pytest.mark.parametrize("start", ["cold", "warm"])
def test_a_start_leaves_no_weights_to_the_garbage_collector(device, empty_cache, start):
    if start == "warm":
        start_and_check(device)
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        Interpreter(model_content=MODEL, device=device).allocate_tensors()
        gc.collect()
        assert not [each for each in gc.garbage if isinstance(each, Tensor | memoryview)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()


def test_an_entry_under_another_name_is_not_used(empty_cache):
    cache.store("first", b"content")
    [path] = empty_cache.iterdir()
    assert cache.load("first") == b"content"
    path.rename(path.with_stem("second"))
    assert cache.load("second") is None


@on_posix
def test_a_kill_in_mid_write(device, model_path, empty_cache):
    work = """
        import resource, signal
        interpreter = load()
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        answer(interpreter)
    """
    killed = processes.start(work, model_path)
    killed.communicate(timeout=processes.PATIENCE)
    assert killed.returncode == -signal.SIGXFSZ and list(empty_cache.glob("draft-*"))
    processes.run("check()", model_path)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk(device, empty_cache, compiles, monkeypatch):
    def open_on_full_disk(path, mode, **options):
        with open(path, mode, **options):
            return open(path if mode == "rb" else "/dev/full", mode.replace("x", "w"))

    monkeypatch.setattr(cache, "open", open_on_full_disk, raising=False)
    start_and_check(device)
    assert not list(empty_cache.iterdir())


def test_a_home_that_cannot_be_written(device, model_path):
    """It is a file, which stops root too."""
    processes.run("check()", model_path, HOME=model_path, XDG_CACHE_HOME=None, CLDELEGATE_CACHE=None)


def test_a_binary_serves_only_its_own_driver_and_source(device, compiles):
    updated = dataclasses.replace(device, driver=device.driver + " and newer")
    for _ in range(2):
        for each, source in (device, SOURCE), (updated, SOURCE), (device, SOURCE + " "):
            programs.build(each, source)
    assert compiles == [SOURCE, SOURCE, SOURCE + " "]


@on_posix
@pytest.mark.parametrize("mode", [0o777, 0o770, 0o1777])
def test_a_folder_that_others_can_write_is_neither_read_nor_written(empty_cache, mode, capsys):
    cache.store("early", b"content")
    empty_cache.chmod(mode)
    cache.store("late", b"content")
    assert cache.load("early") is None and len(list(empty_cache.iterdir())) == 1
    assert "other users can write" in capsys.readouterr().err


def test_the_size_limit_drops_what_was_used_longest_ago(empty_cache, monkeypatch):
    monkeypatch.setenv("CLDELEGATE_CACHE_MB", "1")
    for age, name in enumerate("cba"):
        cache.store(name, bytes(300_000))
        os.utime(next(empty_cache.glob(f"{name}.*")), (1000 - age, 1000 - age))
    (empty_cache / "notes.txt").write_bytes(bytes(2**21))
    cache.load("a")
    cache.store("d", bytes(300_000))
    cache.store("too large", bytes(2**20))
    assert sorted(path.stem for path in empty_cache.iterdir()) == ["a", "c", "d", "notes"]
    monkeypatch.setenv("CLDELEGATE_CACHE_MB", "much")
    with pytest.raises(ValueError, match="CLDELEGATE_CACHE_MB"):
        cache.store("e", b"")


def test_a_full_cache_is_not_listed_for_each_entry(empty_cache, monkeypatch):
    monkeypatch.setenv("CLDELEGATE_CACHE_MB", "1")
    listings, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listings.append(path) or scandir(path))
    for number in range(500):
        cache.store(str(number), bytes(4000))
    assert len(listings) < 50
    assert 2**19 < sum(path.stat().st_size for path in empty_cache.iterdir()) <= 2**20
