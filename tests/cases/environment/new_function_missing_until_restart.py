# /// case
# title = "A function of the new version is imported from the old one"
# kind = "environment"
# gpus = 0
# raises = "cannot import name 'cosine'"
# facts = ["1.4.0", "2.0.1", "restart"]
# rule = "package-changed-on-disk"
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
from schedules import cosine

rate = cosine(10)

# %% check
assert rate == 0.5 and schedules.__version__ == '2.0.1'
