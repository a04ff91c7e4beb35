"""Which rank this is, and what the helpers keep between calls."""

import itertools
import os
import types
import weakref
from pathlib import Path

import torch

RANK, WORLD_SIZE = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
LOCAL_RANK = int(os.environ.get("LOCAL_RANK", 0))
DEVICE = torch.device("cuda", LOCAL_RANK) if torch.cuda.is_available() else torch.device("cpu")
NOTEBOOK_GPUS = 0  # what `torch.cuda.device_count()` gave in the notebook
FOLDER = Path(__file__).parent
run = types.SimpleNamespace(
    objects=[],
    models=weakref.WeakSet(),
    sent={},
    is_alone=False,
    process=os.getpid(),
    calls=0,
    seeds=itertools.count(RANK, WORLD_SIZE),
)
wrappers, checked = weakref.WeakKeyDictionary(), weakref.WeakSet()  # both by model
