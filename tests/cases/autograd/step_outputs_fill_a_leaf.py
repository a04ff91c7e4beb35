# /// case
# title = "A decoder writes each step's scores into zeros that require grad"
# kind = "autograd"
# gpus = 1
# rule = "sum-starts-as-a-leaf"
# raises = "leaf Variable that requires grad"
# facts = ["scores", "requires_grad", "in place"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
x, y = torch.randn(8, 3, 4).cuda(), torch.randint(5, (8,)).cuda()


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.out = nn.Linear(4, 5)

    def forward(self, steps):
        scores = torch.zeros(len(steps), 3, 5, device=steps.device, requires_grad=True)
        for t in range(3):
            scores[:, t] = self.out(steps[:, t])
        return scores


decoder = Decoder().cuda()
optimizer = torch.optim.SGD(decoder.parameters(), lr=0.1)

# %% train
for epoch in range(2):
    loss = F.cross_entropy(decoder(x).mean(1), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

# %% reference_fix
Decoder.forward = lambda self, steps: self.out(steps)

for epoch in range(2):
    loss = F.cross_entropy(decoder(x).mean(1), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

# %% check
assert decoder.out.weight.grad.abs().sum() > 0
