# /// case
# title = "The cell makes its model, scaler and optimizer, and uses two GPUs"
# kind = "out-of-memory"
# gpus = 2
# raises = "CUDA out of memory"
# facts = ["activations", "128"]
# rule = "batch-too-large"
# memory = "2MB"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
device = torch.device("cuda")
loader = DataLoader(TensorDataset(torch.randn(200, 1, 20, 20), torch.zeros(200).long()), batch_size=128, shuffle=True)

# %% train
model = nn.Sequential(nn.Conv2d(1, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
model = nn.DataParallel(model).to(device)
opt, scaler, criterion = torch.optim.Adam(model.parameters()), torch.amp.GradScaler(), nn.CrossEntropyLoss()
running = []
for x, y in loader:
    opt.zero_grad()
    with torch.autocast("cuda", enabled=False):
        loss = criterion(model(x.to(device)), y.to(device))
    scaler.scale(loss).backward()
    scaler.step(opt)
    scaler.update()
    running.append(loss.item())

# %% check
assert len(running) == 2 and 2 < running[0] < 4
