# /// case
# title = "The name is in neither version"
# kind = "unrelated"
# gpus = 0
# raises = "has no attribute 'cosin'"
# facts = []
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
import pathlib
import sys

sys.dont_write_bytecode = True
sys.path.insert(0, ".")
pathlib.Path("schedules").mkdir(exist_ok=True)
source = pathlib.Path("schedules/__init__.py")
source.write_text('__version__ = "1.4.0"\nclass Plan: pass\ndef linear(steps):\n    return 1 / steps\n')
import schedules
from schedules import linear

# %% setup
source.write_text('__version__ = "2.0.1"\nclass Plan: pass\ndef linear(steps, warmup=0):\n    return 1 / (steps + warmup)\ndef cosine(steps):\n    return 0.5\n')

# %% train
rate = schedules.cosin(10)
