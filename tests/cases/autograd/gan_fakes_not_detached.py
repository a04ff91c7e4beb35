# /// case
# title = "The discriminator's loss frees the generator's graph"
# kind = "autograd"
# gpus = 0
# raises = "backward through the graph a second time"
# facts = ["fake"]
# rule = "graph-used-twice"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
gen, critic = nn.Sequential(nn.Linear(2, 3), nn.Tanh()), nn.Linear(3, 1)
opt_g, opt_d = (torch.optim.SGD(net.parameters(), lr=0.1) for net in (gen, critic))
real = torch.randn(4, 3)

# %% train
for step in range(2):
    fake = gen(torch.randn(4, 2))
    d_loss = critic(fake).mean() - critic(real).mean()
    opt_d.zero_grad()
    d_loss.backward()
    opt_d.step()
    g_loss = -critic(fake).mean()
    opt_g.zero_grad()
    g_loss.backward()
    opt_g.step()

# %% check
assert step == 1 and gen[0].weight.grad.abs().sum() > 0
