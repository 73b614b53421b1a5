"""Installs as a user would, and a processor older than the one that built the package."""

import os
import platform
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

pytestmark = pytest.mark.system
ROOT = Path(__file__).parents[1]
ENVIRONMENT = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
ENVIRONMENT.setdefault("CARGO_TARGET_DIR", str(ROOT / "target"))


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def assert_demo_runs_after_installing(requirement, folder):
    venv.create(folder / "env", with_pip=True)
    run("env/bin/pip", "install", "--no-compile", requirement, cwd=folder)
    assert "torch" not in run("env/bin/pip", "list", cwd=folder)
    assert "2 of 2 encrypted answers equal" in run(
        "env/bin/hushnet", "demo", "--count", "2", cwd=folder
    )


def test_a_wheel_runs_the_demo(tmp_path):
    run(sys.executable, "-m", "maturin", "build", "--release", "--out", tmp_path, cwd=ROOT)
    assert_demo_runs_after_installing(next(tmp_path.glob("*.whl")), tmp_path)


def test_an_install_from_git_runs_the_demo(tmp_path):
    assert_demo_runs_after_installing(f"git+{ROOT.resolve().as_uri()}", tmp_path)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="emulates an old x86-64 processor")
def test_a_processor_without_aes_or_avx2(tmp_path):
    assert shutil.which("qemu-x86_64"), "Install qemu-user."
    script = """
import numpy as np
from hushnet import _core
from hushnet.backends.tfhe.packing import pack
from hushnet.backends.tfhe.keys import SecretKey
from hushnet.backends.tfhe.parameters import Parameters

key = SecretKey(p := Parameters(600, 4, 256, 7, 2, 3, 3))
x = key.encrypt(np.array([[[0.125, 0.375]]]), 2).expand(p, np.arange(2), 2)[None, None]
server = _core.EvaluationKey(p.shape, key.evaluation_keys(2, float).parts, 2)
server.lookup(x, np.array([[0.25, -0.25]]), 0, 2, float)
print(np.rint(4 * key.decrypt(pack(x, 8)).ravel()))
"""
    assert (
        run("qemu-x86_64", "-cpu", "Nehalem", sys.executable, "-c", script, cwd=tmp_path)
        == "[ 1. -1.]\n"
    )
