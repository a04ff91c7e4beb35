"""Failing cells leave nothing behind, and a report holds only plain data."""

import gc
import sys
import weakref
from collections import Counter

import pytest

import nbguard
from tests.harness import Session, in_new_process, in_own_kernel, preload
from tests.samples import CLASSIFIER, CLASSIFIER_LOOP, CONTRASTIVE, LOOP

ATTEMPT = """
made = []

def attempt(fault):
    layer, rows = nn.Linear(3, 2), torch.ones(4, 3)
    made.extend(map(weakref.ref, (layer, rows)))
    if fault == "known":
        layer(rows.double())
    layer(rows).sum().backward()
    raise KeyError(fault)
"""


def census():
    gc.collect()
    return Counter(type(thing).__name__ for thing in gc.get_objects()), sys.getallocatedblocks()


def growth_over_200_failures(is_loaded):
    """Each cell differs from the others, as edited cells do. One in four is guarded, and one in two gets a report."""
    session = Session()
    session.shell.display_formatter.active_types = ["text/plain"]  # pictures have a test of their own
    session.must(f"import torch, weakref\nfrom torch import nn\n{ATTEMPT}")
    if not is_loaded:
        session.must("%unload_ext nbguard")
    gc.freeze()  # spares each collection the libraries' million objects

    def fail(numbers):
        for number in numbers:
            header = "%%guard\n" if is_loaded and number % 8 < 2 else ""
            assert session.run(f"{header}attempt({'known' if number % 2 else number!r})  # try {number}")
            assert bool(session.findings) == bool(is_loaded and number % 2)
        # Neither is nbguard's: IPython 9 keeps all that cells display, and `executing` its last 128 code objects.
        getattr(session.shell.history_manager, "outputs", {}).clear()
        if finder := sys.modules.get("executing._position_node_finder"):
            finder.get_instructions.cache_clear()

    fail(range(16))
    objects_before, blocks_before = census()
    fail(range(16, 216))
    objects, blocks = census()
    return objects - objects_before, blocks - blocks_before, sum(made() is not None for made in session["made"])


def test_200_failing_cells_cost_no_more_than_they_do_without_nbguard():
    preload()
    plain_objects, plain_blocks, plain_alive = in_new_process(growth_over_200_failures, False)
    objects, blocks, alive = in_new_process(growth_over_200_failures, True)
    assert alive == plain_alive == 2  # those of the last traceback, which `%debug` needs
    assert (objects - plain_objects).total() < 200, (objects - plain_objects).most_common(8)
    assert blocks - plain_blocks < 2000


def test_drawing_reports_leaves_no_figure_behind():
    from nbguard.render.html import as_html
    from tests.render.sample_reports import TYPICAL

    def growth():
        gc.freeze()
        as_html(TYPICAL)
        census()  # the first one fills caches of its own
        before, _ = census()
        for _ in range(5):
            as_html(TYPICAL)
        # Some versions of matplotlib keep the fonts of the last 4,096 texts that it measured.
        if measured := getattr(sys.modules["matplotlib.text"], "_get_text_metrics_with_cache_impl", None):
            measured.cache_clear()
        return census()[0] - before

    preload()
    assert in_new_process(growth).total() < 100


FAILURES = {
    "in a gather": (CONTRASTIVE, LOOP),
    "in a replica": (
        CONTRASTIVE.replace("scores = self", "next(self.parameters())\n        scores = self"),
        LOOP,
    ),
    "in the data": (CLASSIFIER + "labels[43] = 3", CLASSIFIER_LOOP),
}


@pytest.mark.parametrize("header", ["", "%%guard\n"], ids=["loaded", "guarded"])
@pytest.mark.parametrize("failure", FAILURES)
@in_own_kernel(gpus=2)
def test_a_kept_report_keeps_no_tensor_or_model(session, failure, header):
    import torch

    def tensors_and_models():
        gc.collect()
        return [weakref.ref(thing) for thing in gc.get_objects() if issubclass(type(thing), kinds)]

    kinds, (setup, cell) = (torch.Tensor, torch.nn.Module), FAILURES[failure]
    gc.freeze()
    names = set(session.shell.user_ns)
    session.must(setup)
    session.run(header + cell)
    report = nbguard.last_report()
    assert report.findings[0].patches
    assert len(tensors_and_models()) > 8
    for name in set(session.shell.user_ns) - names:
        del session.shell.user_ns[name]
    session.must("%nbguard release")
    assert nbguard.last_report() is report
    assert [type(kept()).__name__ for kept in tensors_and_models()] == []
