"""`nbguard run` as the module that torchrun or `accelerate launch` starts. Each rank imports torch, so runs are few."""

import json
import os
import signal
import subprocess
import sys

import pytest
from distributed_samples import BACKWARD_LINE, PATIENCE, TRAINING, free_port, living_ranks, take_weights, wait_until

SCRIPT = f'{TRAINING}\n\nif __name__ == "__main__":\n    train(os.environ["FAULT"])\n'
NBGUARD = ["-m", "nbguard", "run", "--json", "report.json"]


class Run:
    def __init__(self, folder, command, fault, hang_seconds):
        self.folder = folder
        folder.mkdir(exist_ok=True)
        if not (folder / "train.py").exists():
            (folder / "train.py").write_text(SCRIPT)
        environment = {**os.environ, "FAULT": fault, "NBGUARD_HANG_SECONDS": str(hang_seconds), "HF_HOME": str(folder)}
        with (folder / "errors").open("wb") as errors:
            self.process = subprocess.Popen(
                [sys.executable, "-m", *command, "train.py"], cwd=folder, env=environment, stderr=errors
            )

    def wait(self):
        return self.process.wait(PATIENCE)

    @property
    def errors(self):
        return (self.folder / "errors").read_text(encoding="utf-8", errors="replace")

    @property
    def findings(self):
        return json.loads((self.folder / "report.json").read_text())["findings"]


@pytest.fixture
def start(tmp_path):
    runs = []

    def start(command, fault, folder=".", hang_seconds=20):
        runs.append(Run(tmp_path / folder, command, fault, hang_seconds))
        return runs[-1]

    yield start
    for run in runs:
        run.process.terminate()  # a launcher ends its ranks
        run.wait()


def torchrun(*flags, port=None):
    meeting = ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port or free_port()}"]
    return ["torch.distributed.run", "--nproc-per-node=2", *meeting, *flags]


def test_two_agents_as_two_nodes_give_one_report_that_blames_rank_1(start):
    """The nodes share no folder, and nothing but torch's store."""
    port = free_port()
    nodes = [
        start([*torchrun("--nnodes=2", f"--node-rank={node}", port=port), *NBGUARD], "label", f"node{node}")
        for node in range(2)
    ]
    assert [node.wait() for node in nodes] == [1, 1]
    (reporter,) = [node for node in nodes if node.findings]
    assert sum(node.errors.count("rank 1 failed first") for node in nodes) == 1
    cause, ranks = reporter.findings
    assert cause["title"].startswith("rank 1: ") and cause["patches"][0]["code"].startswith("--- a/train.py")
    assert [(row["rank"], row["batch"]) for row in ranks["facts"]["ranks"]] == [(rank, [4, 5]) for rank in range(4)]
    assert ranks["facts"]["ranks"][1]["at"] == f"train.py, line {BACKWARD_LINE}"
    assert not any(living_ranks(node.folder) for node in nodes)


def test_a_hang_under_accelerate_launch_is_explained_and_its_diff_finishes(start, tmp_path):
    launcher = ["accelerate.commands.launch", "--multi_gpu", "--num_processes=2", "--main_process_ip=127.0.0.1"]
    stuck = start([*launcher, f"--main_process_port={free_port()}", *NBGUARD], "uneven", hang_seconds=1)
    assert stuck.wait() == 1 and not living_ranks(tmp_path)
    (finding,) = stuck.findings
    assert (finding["rule"], finding["facts"]["batches"]) == ("uneven-inputs", {"rank 0": 3, "rank 1": 2})
    assert stuck.errors.count("nbguard · uneven inputs") == 1
    subprocess.run(["git", "apply", "errors"], cwd=tmp_path, check=True, capture_output=True)
    repaired = start([*torchrun(), *NBGUARD], "uneven")
    assert (repaired.wait(), repaired.findings) == (0, []), repaired.errors
    assert len(set(take_weights(tmp_path, 2))) == 1


def test_a_slow_healthy_run_is_told_of_and_ends_with_the_same_weights(start, tmp_path):
    assert start(torchrun(), "").wait() == 0
    unwatched = take_weights(tmp_path, 2)
    run = start([*torchrun(), *NBGUARD, "--guard"], "slow", hang_seconds=1)
    wait_until(lambda: (tmp_path / "sleeping").exists() and "for rank 1" in run.errors)
    (tmp_path / "wake").touch()
    assert (run.wait(), run.findings) == (0, []), run.errors
    assert "The run goes on." in run.errors and take_weights(tmp_path, 2) == unwatched


def test_a_killed_rank_is_named_and_no_process_is_left(start, tmp_path):
    run = start([*torchrun(), *NBGUARD], "killed")
    assert run.wait() == 1 and not living_ranks(tmp_path)
    assert [finding["title"] for finding in run.findings] == ["rank 1 died with no Python error"], run.errors


def test_an_interrupt_gets_no_report_and_leaves_no_process(start, tmp_path):
    run = start([*torchrun(), *NBGUARD], "slow")
    wait_until((tmp_path / "sleeping").exists)
    run.process.send_signal(signal.SIGINT)
    assert run.wait() != 0 and not living_ranks(tmp_path)
    assert run.findings == [], run.errors
