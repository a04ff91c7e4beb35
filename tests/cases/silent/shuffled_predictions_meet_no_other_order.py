# /// case
# title = "A shuffled loader's predictions meet single values, their own table, and rows that were noted as they passed"
# kind = "healthy"
# guard = true
# near = ["predictions-in-shuffled-order"]
# ///

# %% setup
import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
X = torch.randn(48, 1)
y = (X[:, 0] > 0).long().numpy()
rows = TensorDataset(X, torch.tensor(y))
model = nn.Linear(1, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=1.0)


def fit(loader):
    for xb, yb in loader:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(xb), yb).backward()
        optimizer.step()


@torch.no_grad()
def predict(loader):
    return torch.cat([model(xb).argmax(1) for xb, _ in loader]).numpy()

# %% setup
class Meter:
    def __init__(self):
        self.labels = []

    def note(self, labels):
        self.labels.extend(labels.tolist())


def evaluate(batches, meter):
    found = []
    for xb, yb in batches:
        found.extend(model(xb).argmax(1).tolist())
        meter.note(yb)
    return found


loader = DataLoader(rows, batch_size=8, shuffle=True)
fit(loader)
frame, classes, ones = pd.DataFrame({"y": y}), pd.Series({"negative": 0, "positive": 1}), np.repeat(1, 48)
log, own_meter, inputs = pd.DataFrame({"batch": range(6)}), Meter(), []
torch.manual_seed(1)
seeded_labels = np.concatenate([labels for _, labels in loader])
hook = model.register_forward_hook(lambda layer, args, output: inputs.extend(args[0][:, 0].tolist()))

# %% train
torch.manual_seed(1)
preds = predict(loader)
hook.remove()
seeded = (preds == seeded_labels).mean()
beside_inputs = pd.DataFrame({"input": inputs, "pred": preds})
shares = (preds == classes["positive"]).mean(), (preds == frame.y[0]).mean(), (preds == ones).mean()
count = np.arange(48)
numbered = pd.DataFrame({"number": count, "pred": preds})
table = pd.DataFrame()
table["pred"] = preds
table["is_positive"] = table.pred > 0

shuffled, in_order = predict(loader), predict(DataLoader(rows, 8))
ordered = (in_order == frame.y).mean()
metered = (np.array(evaluate(loader, own_meter)) == own_meter.labels).mean()

losses, guesses, truth = [], [], np.zeros(48)
for step, (xb, yb) in enumerate(loader):
    losses.append(nn.functional.cross_entropy(model(xb), yb).item())
    guesses += model(xb).argmax(1).tolist()
    np.put(truth, range(8 * step, 8 * step + 8), yb.numpy())
log["loss"] = losses
filled = (np.array(guesses) == truth).mean()

# %% check
assert seeded == ordered == metered == filled > 0.8
