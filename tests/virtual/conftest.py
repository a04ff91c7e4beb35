"""Tests that ask for `cuda` make the same assertions twice: on virtual GPUs, and (marked `gpu`) on real ones."""

import os
import subprocess
import sys

import pytest
import torch

from nbguard import virtual

IN_OWN_PROCESS = "NBGUARD_TEST_IN_OWN_PROCESS"
BOTH_KINDS = ["virtual", pytest.param("real", marks=pytest.mark.gpu)]


@pytest.fixture(autouse=True)
def leave_virtual_gpus_off():
    yield
    virtual.disable()


@pytest.fixture
def no_real_gpus():
    if torch.cuda.is_available():
        pytest.skip('real GPUs are visible; run with CUDA_VISIBLE_DEVICES=""')


def provide(request, count):
    if request.param == "virtual":
        request.getfixturevalue("no_real_gpus")
        virtual.enable(count)
    elif torch.cuda.device_count() < count:
        pytest.skip(f"needs {count} real CUDA device(s)")
    torch.manual_seed(0)


@pytest.fixture(params=BOTH_KINDS)
def cuda(request):
    """At least one GPU."""
    provide(request, 1)


@pytest.fixture(params=BOTH_KINDS)
def two_gpus(request):
    """At least two GPUs."""
    provide(request, 2)


@pytest.fixture(params=BOTH_KINDS)
def disposable_cuda(request):
    """A GPU that the test may wreck."""
    provide(request, 1)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Only a new process gets a real GPU back after a device-side assert, so such a test runs in its own."""
    wrecks_a_real_gpu = "disposable_cuda" in pyfuncitem.fixturenames and pyfuncitem.get_closest_marker("gpu")
    if not wrecks_a_real_gpu or IN_OWN_PROCESS in os.environ:
        return None
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", pyfuncitem.nodeid],
        cwd=pyfuncitem.config.rootpath,
        env={**os.environ, IN_OWN_PROCESS: "1"},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    return True
