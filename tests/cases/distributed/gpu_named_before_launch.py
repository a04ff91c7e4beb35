# /// case
# title = "An earlier cell prints the GPU's name"
# kind = "distributed"
# gpus = 2
# one_gpu_ok = true
# rule = "cuda-started-before-fork"
# raises = "ChildFailedError"
# facts = ["Cell 4", "get_device_name", "notebook_launcher"]
# advice_only = true
# ///

# %% setup
import os, socket
import torch
from accelerate import Accelerator, notebook_launcher
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
with socket.socket() as probe:
    probe.bind(("127.0.0.1", 0))
    port = str(probe.getsockname()[1])
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
table = torch.zeros(3).to(torch.float16)

# %% setup
def describe():
    print(torch.cuda.get_device_name(0))

describe()

# %% setup
def training_loop():
    nn.Linear(2, 2).to(Accelerator().device)

# %% train
notebook_launcher(training_loop, num_processes=2, use_port=port)
