"""Run the script with torchrun."""

import codecs
import os
import subprocess
import sys
from pathlib import Path

import torch

from .run_state import FOLDER


def launch(ranks, *flags, secrets=None):
    """Run the script with torchrun, and show its output. `flags` for torchrun replace those for one machine."""
    if 0 < torch.cuda.device_count() < ranks:
        raise RuntimeError(f"{ranks} ranks need {ranks} GPUs, and this machine has {torch.cuda.device_count()}.")
    defaults = {"OMP_NUM_THREADS": "1", "PYTHONHASHSEED": "0", "PYTHONUTF8": "1", "TORCH_CPP_LOG_LEVEL": "ERROR"}
    if not flags and sys.platform == "linux":
        defaults |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    paths = os.pathsep.join(str(Path(path).absolute()) for path in sys.path)
    environment = {**defaults, **os.environ, **(secrets or {}), "PYTHONPATH": paths, "MPLBACKEND": "agg"}
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    command += [*(flags or ["--standalone", "--local-addr=127.0.0.1"]), str(FOLDER / "train.py")]
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, env=environment, **pipes) as torchrun:
        try:
            while output := torchrun.stdout.read1():
                print(decoder.decode(output), end="", flush=True)
        except BaseException:
            torchrun.terminate()  # which ends its ranks
            raise
    if torchrun.returncode:
        raise RuntimeError(f"{FOLDER / 'train.py'} has failed: see above. The notebook's variables are as they were.")
