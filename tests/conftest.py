import os
import signal
import sys

import pytest

from nbguard.live.imports import when_imported
from tests import real_gpus
from tests.harness import hold_ranks_without_the_guard_too, seed_generators
from tests.needs import (
    BESIDE_A_CUDA_BUILD,
    VIRTUAL_GPUS,
    accept_a_vocabulary_in_transformers_4,
    keep_process_groups_in_old_torch,
    unmet,
)

# Tests fork, which is safe only while no thread pool has started, and they run side by side.
os.environ.update(OMP_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false", MPLBACKEND="agg")
real_gpus.hide()
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
if unmet("transformers>=5"):
    accept_a_vocabulary_in_transformers_4()
if unmet("torch>=2.8"):
    keep_process_groups_in_old_torch()
when_imported("torch.distributed.elastic.multiprocessing.api", hold_ranks_without_the_guard_too)


# These start browsers, servers, ranks or processes that import torch anew.
SLOW = (
    "browser/",
    "ddp/",
    "distributed/",
    "hardening/",
    "scripts/",
    "test_install",
    "test_notebooks",
    "test_pretrained",
)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.removeprefix("tests/").startswith(SLOW) or item.get_closest_marker("bitsandbytes"):
            item.add_marker(pytest.mark.slow)
        if lacking := _lacking(item):
            item.add_marker(pytest.mark.skip(reason=f"needs {', '.join(lacking)}"))


def _lacking(item):
    lacking = unmet(*(requirement for mark in item.iter_markers("needs") for requirement in mark.args))
    if item.get_closest_marker("bitsandbytes"):
        lacking += unmet("bitsandbytes")
    if item.get_closest_marker("cuda_build"):
        import torch

        lacking += ["a CUDA build of torch"] * (not torch.backends.cuda.is_built()) + unmet(*BESIDE_A_CUDA_BUILD)
    return list(dict.fromkeys(lacking))


@pytest.fixture(autouse=True)
def no_last_report():
    """A test that diagnoses in this process would hand its report to every kernel forked from it later."""
    yield
    if engine := sys.modules.get("nbguard.engine"):
        engine.remember(None)


@pytest.fixture(autouse=True)
def same_draws():
    seed_generators()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """A test skips where torch is too old for virtual GPUs. In CI, only one that needs CUDA may skip."""
    report = yield
    if report.failed and unmet(VIRTUAL_GPUS) and "virtual GPUs need torch" in report.longreprtext:
        report.outcome, report.longrepr = "skipped", (str(item.path), None, f"virtual GPUs need {VIRTUAL_GPUS}")
    may_skip = item.get_closest_marker("gpu") or item.get_closest_marker("cuda_build")
    if report.skipped and os.environ.get("NBGUARD_NO_SKIPS") and not may_skip:
        report.outcome, report.longrepr = "failed", f"skipped where nothing may skip: {report.longrepr}"
    return report
