"""Runs the recipe of docs/ray.md, as it is written, on a cluster that stays on the loopback address."""

import importlib.util
import re
import tempfile
from pathlib import Path

import processes
import pytest

ROOT = Path(__file__).parents[1]
START = """
import ray
os.chdir({root!r})
ray.init(
    address="local", num_cpus=3, num_gpus=2, resources={{"TPU": 0}}, object_store_memory=2**27,
    include_dashboard=False, _node_ip_address="127.0.0.1", _temp_dir=os.environ["HOME"],
)
ray.init = lambda: None
"""
CHECK = """
from builder import run_litert
[wanted] = run_litert(open(os.environ["MODEL"], "rb").read(), [images])
got = np.stack([row["prediction"] for row in sorted(rows, key=lambda row: row["id"])])
np.testing.assert_allclose(got, wanted, atol=1e-4)
ray.shutdown()
"""


@pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs the ray extra")
def test_the_recipe(cpu_device):
    recipe = "".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/ray.md").read_text(), re.DOTALL))
    with tempfile.TemporaryDirectory() as home:  # short, since Ray puts sockets in it
        # Without this file Ray asks the clouds' metadata services where it runs, even with its statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        output = processes.run(
            START.format(root=str(ROOT)) + recipe + CHECK,
            ROOT / "models/digits_f32.tflite",
            HOME=home,
            CLDELEGATE_DEVICE="cpu",
            RAY_USAGE_STATS_ENABLED=0,
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0,  # on Linux too: keeps to loopback, with no probe for an outside route
            RAY_ENABLE_UV_RUN_RUNTIME_ENV=0,
        )
    assert "200 predictions" in output
