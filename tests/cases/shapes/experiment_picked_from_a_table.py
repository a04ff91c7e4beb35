# /// case
# title = "Training is called through a table, and BatchNorm meets a last batch of one"
# kind = "shape"
# gpus = 0
# raises = "more than 1 value per channel"
# facts = ["last batch"]
# rule = "batchnorm-batch-of-one"
# ///

# %% setup
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
readings = TensorDataset(torch.randn(25, 4), torch.randn(25, 1))


def baseline():
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for x, y in DataLoader(readings, batch_size=8):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x), y).backward()
        optimizer.step()
    return model


# %% train
experiments, models = {"baseline": baseline}, {}
for name in experiments:
    models[name] = experiments[name]()

# %% check
assert models["baseline"].training and models["baseline"][1].num_batches_tracked == 3
