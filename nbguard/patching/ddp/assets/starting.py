"""The start of the script: join the other ranks, and load the notebook's variables."""

import contextlib
import importlib
import logging
import os
import sys
import warnings
from pathlib import Path

import torch
import torch.distributed as dist

from .finishing import checksum
from .pickling import load
from .run_state import DEVICE, FOLDER, RANK, run
from .states import set_random_state


def start(library=None):
    """Join the other ranks. Only rank 0 prints."""
    run.library = library
    if RANK:
        sys.stdout = Path(os.devnull).open("w")  # noqa: SIM115
        logging.disable(logging.WARNING)
        os.environ["WANDB_MODE"] = "disabled"
        with contextlib.suppress(ImportError):
            bar = importlib.import_module("tqdm").tqdm
            bar.status_printer = staticmethod(lambda file: lambda text: None)
    if DEVICE.type == "cuda":
        torch.cuda.set_device(DEVICE)
    elif library == "transformers":
        os.environ["ACCELERATE_USE_CPU"] = "true"
    os.environ.pop("PL_GLOBAL_SEED", None)  # or Lightning would seed again, which it does not on one device
    if library is None:
        os.environ.pop("LOCAL_RANK")  # or an Accelerator would cut up the batches a second time
    importlib.import_module("torch.distributed.nn")  # imported later, it keeps gloo's threads, which can abort the exit
    dist.init_process_group("cpu:gloo,cuda:nccl" if DEVICE.type == "cuda" else "gloo")


def no_metric_sync():
    """Every rank sees every row's result, so torchmetrics must not add the ranks up."""
    importlib.import_module("torchmetrics.metric").jit_distributed_available = bool


def notebook_variables():
    """The notebook's variables, as they were when the cell ran. Its random generators go on from where they were."""
    saved = load(FOLDER / "start.pt")
    run.objects, run.sent = saved["objects"], saved["variables"]
    run.checksums = {name: checksum(value) for name, value in run.sent.items()} if RANK == 0 else {}
    dtype, precision, deterministic, warn_only, cudnn = saved["settings"]
    torch.set_default_dtype(dtype)
    torch.set_float32_matmul_precision(precision)
    torch.use_deterministic_algorithms(deterministic, warn_only=warn_only)
    torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = cudnn
    set_random_state(saved["random"])
    warnings.filterwarnings("ignore", "Seems like `optimizer.step")  # the scheduler's wrapper is not saved
    warnings.filterwarnings("ignore", ".*sync_dist=True")  # Lightning's ranks log the same numbers already
    for name, level, handlers in saved["loggers"] if RANK == 0 else ():
        logging.getLogger(name).setLevel(level)
        for path, level, formatter in handlers:
            handler = logging.FileHandler(path) if path and Path(path).parent.exists() else logging.StreamHandler()
            handler.setLevel(level)
            handler.setFormatter(formatter)
            logging.getLogger(name).addHandler(handler)
    return run.sent
