"""Accelerate's `notebook_launcher` in a `%%guard` cell."""

import os
import signal
import tempfile
import threading
import time
from pathlib import Path

import pytest
from distributed_samples import BACKWARD_LINE, TRAINING, free_port, living_ranks, take_weights, wait_until

import nbguard
from nbguard.frontend.panel import Panel
from tests.harness import in_own_kernel

sizes = pytest.mark.parametrize("size", [2, 4])


def prepare(session, hang_seconds=None):
    session.must(TRAINING)
    session.must("from accelerate import notebook_launcher")
    if hang_seconds:
        session.must(f"%config Nbguard.hang_seconds = {hang_seconds}")


def launch(fault, size, header="%%guard\n"):
    return f"{header}notebook_launcher(train, args=({fault!r},), num_processes={size}, use_port={free_port()!r})"


def shown_statuses():
    """A list that gets every status with which the panel is drawn."""
    statuses, update = [], Panel.update
    Panel.update = lambda panel, status: (statuses.append(status), update(panel, status))
    return statuses


def in_background(wait_for, act):
    threading.Thread(target=lambda: (wait_until(wait_for), act()), daemon=True).start()


@sizes
@in_own_kernel()
def test_a_bad_label_is_blamed_on_its_rank(session, size):
    prepare(session)
    assert session.run(launch("label", size)) is not None
    cause, ranks = nbguard.last_report().findings
    assert cause.title.startswith("rank 1: ") and cause.facts["found_on_ranks"] == [1]
    assert "7" in cause.cause and "label" in cause.rule
    assert ranks.title == "rank 1 failed first"
    assert [(row["rank"], row["batch"]) for row in ranks.facts["ranks"]] == [(rank, [4, 5]) for rank in range(size)]
    assert (ranks.facts["ranks"][1]["steps"], ranks.facts["ranks"][1]["at"]) == (1, f"Cell 2, line {BACKWARD_LINE}")
    assert not living_ranks(".")
    session.must(cause.patches[0].code)
    assert len(set(take_weights(".", size))) == 1


@in_own_kernel()
def test_an_unknown_error_only_gets_its_rank_named(session):
    prepare(session)
    assert session.run(launch("unknown", 2)) is not None  # torch may quote either rank
    (finding,) = nbguard.last_report().findings
    assert finding.rule == "rank-failed-first" and "no such shard" in finding.cause
    assert (finding.severity, finding.title, finding.patches) == ("note", "rank 1 failed first", ())


@in_own_kernel()
def test_a_hang_is_explained_with_the_default_settings(session):
    prepare(session)
    error = session.run(launch("uneven", 2))
    assert isinstance(error, nbguard.GuardError) and error.report.findings[0].rule == "uneven-inputs"


@sizes
@in_own_kernel()
def test_a_hang_says_who_waits_where_and_its_patch_finishes(session, size):
    prepare(session, hang_seconds=1)
    statuses = shown_statuses()
    assert isinstance(session.run(launch("uneven", size)), nbguard.GuardError)
    assert statuses[-1].step == 2
    (finding,) = nbguard.last_report().findings
    assert finding.facts["batches"] == {f"rank {rank}": 2 if rank == 1 else 3 for rank in range(size)}
    assert [(row["state"], row["at"]) for row in finding.facts["ranks"][:2]] == [
        ("waits in backward", f"Cell 2, line {BACKWARD_LINE}"),
        ("waits in barrier", f"Cell 2, line {BACKWARD_LINE + 2}"),
    ]
    assert not living_ranks(".")
    session.must(finding.patches[0].code)
    assert len(set(take_weights(".", size))) == 1


@sizes
@in_own_kernel()
def test_a_healthy_run_gets_no_report_the_same_weights_and_a_lane_for_each_rank(session, size):
    prepare(session)
    session.must(launch(None, size, header=""))
    unwatched = take_weights(".", size)
    session.must(launch(None, size))
    assert take_weights(".", size) == unwatched and nbguard.last_report() is None
    assert "nbguard · finished" in session.output and "6 steps" in session.output.replace("step 6 of 6", "6 steps")
    assert all(f"rank {rank}   4 rows" in session.output for rank in range(size)), session.output


@in_own_kernel()
def test_no_rank_begins_before_the_last_is_forked(session):
    from torch.distributed.elastic.multiprocessing.api import MultiprocessContext

    MultiprocessContext._start = MultiprocessContext._start.__wrapped__  # only the guard is to hold them
    prepare(session)
    begun = []
    os.register_at_fork(after_in_parent=lambda: (time.sleep(0.5), begun.append(len(list(Path().glob("pid*"))))))
    session.must(launch(None, 2))
    assert begun == [0, 0] and len(set(take_weights(".", 2))) == 1


@in_own_kernel()
def test_a_slow_rank_is_named_in_the_panel_and_left_alone(session):
    prepare(session, hang_seconds=1)
    statuses = shown_statuses()

    def notes():
        return [note for status in statuses for note in status.warnings if "for rank 1" in note and "backward" in note]

    in_background(lambda: Path("sleeping").exists() and len(notes()) >= 4, Path("wake").touch)
    session.must(launch("slow", 2))
    assert notes()[-1].startswith("rank 0 has waited") and f"Cell 2, line {BACKWARD_LINE}" in notes()[-1]
    assert nbguard.last_report() is None and "warning" not in session.output
    assert len(set(take_weights(".", 2))) == 1


@in_own_kernel()
def test_one_collective_under_two_names_is_no_hang(session):
    """Rank 1's call is only counted, so it looks like another collective. It has returned, which settles that."""
    prepare(session, hang_seconds=1)
    session.must(
        "def train(_):\n"
        "    dist.init_process_group('gloo')\n"
        "    (dist.distributed_c10d if dist.get_rank() else dist).barrier()\n"
        "    time.sleep(3)"
    )
    session.must(launch(None, 2))
    assert nbguard.last_report() is None


@sizes
@in_own_kernel()
def test_a_killed_rank_is_named_and_no_process_is_left(session, size):
    prepare(session)
    assert session.run(launch("killed", size)) is not None
    (finding,) = nbguard.last_report().findings
    assert (finding.title, finding.facts["exit_code"]) == ("rank 1 died with no Python error", -signal.SIGKILL)
    assert not living_ranks(".")


@pytest.mark.parametrize(("size", "send"), [(2, os.kill), (4, os.killpg)], ids=["the-kernel", "its-group-as-jupyter"])
@in_own_kernel()
def test_an_interrupt_leaves_nothing_behind_and_the_next_launch_works(session, size, send):
    tempfile.tempdir = tempfile.mkdtemp(dir=Path.cwd())
    prepare(session)
    in_background(Path("sleeping").exists, lambda: send(os.getpid(), signal.SIGINT))
    assert session.run(launch("slow", size)) is not None
    assert nbguard.last_report() is None and "nbguard · interrupted" in session.output
    assert not living_ranks(".") and not list(Path(tempfile.tempdir).glob("nbguard-*"))
    session.must(launch(None, size))


@in_own_kernel()
def test_a_failed_launch_leaves_no_addresses_for_the_next_on_its_port(session):
    session.must("import os, time, datetime, torch.distributed as dist\nfrom accelerate import notebook_launcher")
    session.must(
        "def train(fault):\n"
        "    time.sleep(int(os.environ['RANK']))  # the earlier rank would find the dead one's address\n"
        "    dist.init_process_group('gloo', timeout=datetime.timedelta(seconds=20))\n"
        "    dist.barrier()\n"
        "    assert not fault"
    )
    cell = f"%%guard\nnotebook_launcher(train, (fault,), num_processes=2, use_port={free_port()!r})"
    session.must("fault = True")
    error = session.run(cell)
    session.must("fault = False")
    session.must(cell)
    assert error.__traceback__ is not None
