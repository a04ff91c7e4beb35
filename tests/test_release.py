"""`%nbguard release` frees what a traceback pins, and nothing else."""

from tests.harness import Session, in_new_process

PINNING = """
import torch

kept = torch.ones(1024, device="cuda")

def step():
    activations = torch.ones(262144, device="cuda")
    try:
        inner()
    except KeyError as error:
        raise ValueError("outer") from error

def inner():
    more = torch.ones(262144, device="cuda")
    raise KeyError("inner")

step()
"""


def _release(session):
    session.must("%nbguard release")
    return session.output


def _fail_and_release():
    import torch

    session = Session(gpus=1)
    session.run(PINNING)
    before = torch.cuda.memory_allocated()
    return before, _release(session), torch.cuda.memory_allocated()


def test_release_frees_the_frames_of_an_error_and_its_cause():
    before, printed, after = in_new_process(_fail_and_release)
    assert (before, after) == (2 * 2**20 + 4096, 4096)
    assert "Freed 2.0 MiB" in printed
    assert "still hold 4.0 KiB" in printed


def _fail_twice():
    session = Session(gpus=1, memory="2400KiB")
    session.run(PINNING)
    session.must("model = torch.nn.Linear(8, 128).cuda()")
    session.run("model(torch.ones(1024, 8).cuda()).sum().backward()")
    finding = session.findings[0]
    session.must(finding.patches[0].code)
    return finding


def test_the_shells_last_traceback_is_named_as_what_fills_the_gpu():
    finding = in_new_process(_fail_twice)
    assert finding.rule == "leftovers-fill-gpu"
    assert finding.figure.holders[0] == ("an earlier traceback", 2 * 2**20, True)


def _release_first():
    import sys

    vars(sys).pop("last_value", None)  # pytest leaves one behind
    return _release(Session())


def test_release_with_nothing_to_free_says_so():
    assert in_new_process(_release_first) == "There is no traceback to release.\n"
