# /// case
# title = "A helper saves the model inside the wrapper from the CPU, and leaves it there"
# kind = "devices"
# gpus = 2
# raises = "module must have its parameters and buffers on device"
# cause = "The helper's .to('cpu') moves the model in place after the first epoch."
# facts = ["net.module.to(\"cpu\")"]
# fix = "Move the model back before the next epoch"
# rule = "module-left-on-cpu"
# ///

# %% setup
import torch
from torch import nn

torch.manual_seed(0)
model = nn.DataParallel(nn.Linear(4, 2).cuda())
x = torch.randn(8, 4).cuda()


def save(net, path):
    net.module.to("cpu")
    torch.save(net.module.state_dict(), path)


def fit(net, epochs):
    optimizer = torch.optim.Adam(net.parameters())
    for epoch in range(epochs):
        optimizer.zero_grad()
        net(x).pow(2).mean().backward()
        optimizer.step()
        save(net, f"epoch{epoch}.pt")


# %% train
fit(model, 3)

# %% reference_fix
def save(net, path):
    torch.save({name: value.cpu() for name, value in net.module.state_dict().items()}, path)


fit(model.cuda(), 3)

# %% check
assert not torch.equal(torch.load("epoch1.pt")["weight"], torch.load("epoch2.pt")["weight"])
