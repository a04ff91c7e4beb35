"""Models for `compare`: those that several GPUs leave alone, and two or more spellings of each reason why not."""

START = """
import random, numpy as np, torch, torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
torch.manual_seed(0)
X, y, ids = torch.randn(32, 8), torch.randint(3, (32,)), torch.randint(1, 30, (32, 6))
tags = ids.masked_fill(torch.arange(6) >= torch.randint(2, 7, (32, 1)), -100)
loader = DataLoader(TensorDataset(X, y), 16)
images = DataLoader(TensorDataset(torch.randn(32, 3, 8, 8), y), 16)
texts = DataLoader(TensorDataset(ids, y), 16)
tagged = DataLoader(TensorDataset(ids, tags), 16)
"""


def net(body, *layers, arguments="x"):
    """`Net`, with a layer `a` from 8 features to 8, and `b` from 8 to 3."""
    made = "".join(f"        {line}\n" for line in ("self.a, self.b = nn.Linear(8, 8), nn.Linear(8, 3)", *layers))
    forward = "".join(f"        {line}\n" for line in body.split("; "))
    return (
        f"class Net(nn.Module):\n    def __init__(self):\n        super().__init__()\n{made}\n"
        f"    def forward(self, {arguments}):\n{forward}\nmodel = Net()\n"
    )


def with_loss(body, *layers):
    return net(body, *layers, arguments="x, labels")


def loop(loss, loader="loader"):
    return f"def train():\n    for x, labels in {loader}:\n        loss = {loss}\n        loss.backward()\n"


def epochs(start):
    """Validation leaves the model in evaluation mode."""
    return f"""
def freeze(layer):
    if isinstance(layer, nn.BatchNorm1d):
        layer.eval()
for epoch in range(1):
    model.train()
    {start}
    for x, labels in loader:
        F.cross_entropy(model(x), labels).backward()
    model.eval()
"""


MLP = "model = nn.Sequential(nn.Linear(8, 16), {}, nn.ReLU(), nn.Dropout(0.5), nn.Linear(16, 3))\n"
CNN = "model = nn.Sequential(nn.Conv2d(3, 4, 3), {}, nn.ReLU(), nn.Dropout2d(), nn.Flatten(), nn.Linear(144, 3))\n"
# On a GPU the number of rows chooses the kernel, and with it the order in which products are added up.
DEEP = """
class Tiled(nn.Linear):
    def forward(self, x):
        cut = len(x) // 4
        return x[:, :cut] @ self.weight[:, :cut].T + (x[:, cut:] @ self.weight[:, cut:].T + self.bias)

model = nn.Sequential(*(layer for _ in range(16) for layer in (Tiled(8, 8), nn.LayerNorm(8), nn.ReLU())))
"""
MEAN = loop("model(x, labels).mean()")
TABLE = "self.table, self.head = nn.Embedding(30, 8), nn.Linear(8, 30)"
TOKEN_LOSS = with_loss("return F.cross_entropy(self.head(self.table(x)).transpose(1, 2), labels)", TABLE)
TIME_FIRST = loop("F.cross_entropy(model(x.T).flatten(0, 1), x.T.flatten())", "texts")
STEPS_FIRST = "self.head(self.table(x)).transpose(0, 1)"
SUMMED = with_loss("return F.cross_entropy(self.b(x), labels, reduction='sum')")
MEAN_INSIDE = with_loss("return F.cross_entropy(self.b(x), labels)")

# A name, the cell, and the loader.
QUIET = {
    "mlp": (MLP.format("nn.LayerNorm(16)"), "loader"),
    "uneven shares, loss outside": (MLP.format("nn.Tanh()") + "odd = DataLoader(loader.dataset, 7)", "odd"),
    "group norm": (CNN.format("nn.GroupNorm(2, 4)"), "images"),
    "frozen batch norm": (CNN.format("nn.BatchNorm2d(4).eval()"), "images"),
    "spectral norm": (MLP.format("nn.utils.parametrizations.spectral_norm(nn.Linear(16, 16))"), "loader"),
    "lstm": (
        net(
            "out, state = self.rnn(self.table(x)); return self.b(out[:, -1]), state",
            TABLE,
            "self.rnn = nn.LSTM(8, 8, 2, dropout=0.5, batch_first=True)",
        ),
        "texts",
    ),
    "time first inside": (
        net(
            "return self.b(self.block(self.table(x).transpose(0, 1)).mean(0))",
            TABLE,
            "self.block = nn.TransformerEncoderLayer(8, 2, 16, 0.3)",
        ),
        "texts",
    ),
    "functional dropout": (
        net(
            "h = F.dropout(self.a(x), 0.7).view(-1, 1, 4, 2)"
            "; h = F.scaled_dot_product_attention(h, h, h, dropout_p=0.3)"
            "; return self.b(torch.dropout(h.flatten(1), 0.2, True))"
        ),
        "loader",
    ),
    "stochastic depth and noise": (
        net(
            "x = x + self.a(x) * x.new_empty(len(x), 1).bernoulli_(0.8); x = x + torch.randn_like(x)"
            "; x = x * (0.9 + torch.rand(len(x), 1, device=x.device)).floor()"
            "; x = x if random.random() < 0.5 else self.a(x)"
            "; return self.b(F.gumbel_softmax(x) + x.new_tensor(np.random.normal(size=x.shape)))"
        ),
        "loader",
    ),
    "augmentation by row": (
        net("x = x * x.new_tensor([[random.random()] for _ in x]) if self.training else x; return self.b(x)"),
        "loader",
    ),
    "checkpointing": (
        net("return self.b(checkpoint(lambda x: F.dropout(self.a(x)), x, use_reentrant=False))")
        + "from torch.utils.checkpoint import checkpoint",
        "loader",
    ),
    "deep": (DEEP, "loader"),
    "deep in bfloat16": (DEEP + "model.bfloat16()\n" + loop("F.cross_entropy(model(x.bfloat16()), labels)"), "loader"),
    "deep in float16": (DEEP + "model.half()\n" + loop("F.cross_entropy(model(x.half()), labels)"), "loader"),
    "mean inside": (with_loss("return F.cross_entropy(self.b(x), labels) + self.a.weight.norm()") + MEAN, "loader"),
    "sums summed": (SUMMED + loop("model(x, labels).sum()"), "loader"),
    "negatives after the gather": (
        net("return self.a(x)") + loop("F.cross_entropy(model(x) @ model(x + 1).T, torch.arange(len(x)))"),
        "loader",
    ),
    "sum divided by the number of gpus": (
        MEAN_INSIDE + "n_gpu = 2\n" + loop("model(x, labels).sum() / n_gpu"),
        "loader",
    ),
    "sum divided by the rows of all gpus": (
        SUMMED + "cfg = {'num_gpus': 2}\n" + loop("model(x, labels).sum() / (8 * cfg['num_gpus'])"),
        "loader",
    ),
    "batch norm frozen in each epoch": (MLP.format("nn.BatchNorm1d(16)") + epochs("model.apply(freeze)"), "loader"),
    "only the head in training mode": (
        MLP.format("nn.BatchNorm1d(16)") + epochs("model.eval(); model[-1].train()"),
        "loader",
    ),
    "weights clamped in place": (net("self.b.weight.data.clamp_(-0.1, 0.1); return self.b(x)"), "loader"),
    "cache": (net("self.seen = self.a(x); return self.b(self.seen)"), "loader"),
}

# A name, the cell, the loader, and the rules with the module that each names.
DIFFERENT = {
    "batch norm": (CNN.format("nn.BatchNorm2d(4)"), "images", {"statistic-per-gpu": "model[1]"}),
    "batch norm in bfloat16": (
        MLP.format("nn.BatchNorm1d(16)") + "model.bfloat16()\n" + loop("F.cross_entropy(model(x.bfloat16()), labels)"),
        "loader",
        {"statistic-per-gpu": "model[1]"},
    ),
    "batch norm in bfloat16, whose many values look alike when sorted": (
        "model = nn.Sequential(nn.Linear(32, 512), nn.BatchNorm1d(512), nn.Linear(512, 3)).bfloat16()\n"
        "wide = DataLoader(TensorDataset(torch.randn(256, 32).bfloat16(), y.repeat(8)), 256)",
        "wide",
        {"statistic-per-gpu": "model[1]"},
    ),
    "batch norm frozen, and then trained again": (
        MLP.format("nn.BatchNorm1d(16)") + epochs("model.apply(freeze); model.train()"),
        "loader",
        {"statistic-per-gpu": "model[1]"},
    ),
    "functional batch norm": (
        net("return self.b(F.batch_norm(self.a(x), None, None, training=True))"),
        "loader",
        {"statistic-per-gpu": "Net"},
    ),
    "standardised by hand": (
        "class Scale(nn.Module):\n    def forward(self, x):\n        return (x - x.mean(0)) / x.std(0)\n"
        + MLP.format("Scale()"),
        "loader",
        {"statistic-per-gpu": "model[1]"},
    ),
    "softmax over rows": (MLP.format("nn.Softmax(0)"), "loader", {"statistic-per-gpu": "model[1]"}),
    "ratio of sums": (
        with_loss("p = self.b(x).sigmoid(); return (p.square().sum() / (p.sum() + 1)).log()") + MEAN,
        "loader",
        {"statistic-per-gpu": "Net"},
    ),
    "info nce": (
        with_loss("h = self.a(x); return F.cross_entropy(h @ x.T, torch.arange(len(x), device=x.device))") + MEAN,
        "loader",
        {"negatives-per-gpu": "Net"},
    ),
    "hardest negative": (
        with_loss("h = self.a(x); d = torch.cdist(h, h) + 9 * (labels[:, None] == labels); return -d.min(1).values")
        + MEAN,
        "loader",
        {"negatives-per-gpu": "Net"},
    ),
    "neighbour as negative": (
        with_loss("h = self.a(x); return F.triplet_margin_loss(h, x, h.roll(1, 0))") + MEAN,
        "loader",
        {"negatives-per-gpu": "Net"},
    ),
    "similarities returned": (
        net("return self.a(x) @ x.T") + loop("F.cross_entropy(model(x), torch.arange(len(x)))"),
        "loader",
        {"negatives-per-gpu": "Net"},
    ),
    "ignored tokens": (
        TOKEN_LOSS + loop("model(x, labels).mean()", "tagged"),
        "tagged",
        {"mean-of-unequal-means": "Net"},
    ),
    "masked mean": (
        with_loss("mask = labels > 0; return (self.table(x).square().sum(2) * mask).sum() / mask.sum().item()", TABLE)
        + loop("model(x, labels).mean()", "tagged"),
        "tagged",
        {"mean-of-unequal-means": "Net"},
    ),
    "uneven shares": (
        with_loss("return {'loss': F.cross_entropy(self.b(x), labels)}")
        + "odd = DataLoader([{'x': row, 'labels': label} for row, label in zip(X, y)], 7)",
        "odd",
        {"mean-of-unequal-means": "Net"},
    ),
    "class weights": (
        with_loss("return self.loss(self.b(x), labels)", "self.loss = nn.CrossEntropyLoss(torch.tensor([1.0, 3, 20]))")
        + MEAN,
        "loader",
        {"mean-of-unequal-means": "loss"},
    ),
    "sum": (SUMMED + MEAN, "loader", {"summed-loss-averaged": "Net"}),
    "one term a sum": (
        with_loss("h = self.a(x); return F.cross_entropy(self.b(h), labels) - 0.5 * torch.sum(1 - h.pow(2))") + MEAN,
        "loader",
        {"summed-loss-averaged": "Net"},
    ),
    "means summed": (
        with_loss("return F.cross_entropy(self.b(x), labels)") + loop("model(x, labels).sum()"),
        "loader",
        {"mean-losses-summed": "Net"},
    ),
    "means summed, through `forward` and a counter from 1": (
        MEAN_INSIDE
        + "def train():\n    for n, (x, labels) in enumerate(loader, 1):\n"
        + "        (model.forward(x, labels).sum() / n).backward()",
        "loader",
        {"mean-losses-summed": "Net"},
    ),
    "sums averaged, in a loop that reads the number of gpus": (
        SUMMED + "cfg = {'num_gpus': 2}\n" + loop("model(x, labels).mean() + 0 * cfg['num_gpus']"),
        "loader",
        {"summed-loss-averaged": "Net"},
    ),
    "time first output, no loss": (net(f"return {STEPS_FIRST}", TABLE), "texts", {"time-first-output": None}),
    "flattened time first": (
        net(f"return {STEPS_FIRST}.flatten(0, 1)", TABLE) + loop("F.cross_entropy(model(x), x.T.flatten())", "texts"),
        "texts",
        {"rows-in-another-order": None},
    ),
    "sorted and not sorted back, no loss": (
        net("return self.a(x[x[:, 0].argsort()])") + "bare = DataLoader(X, 16)",
        "bare",
        {"rows-in-another-order": None},
    ),
    "time first gru": (
        net("return self.head(self.rnn(self.table(x))[0])", TABLE, "self.rnn = nn.GRU(8, 8)") + TIME_FIRST,
        "texts",
        {"sequence-split-in-time": "rnn"},
    ),
    "time first by hand": (
        net("return self.head(self.table(x).cumsum(0))", TABLE) + TIME_FIRST,
        "texts",
        {"sequence-split-in-time": "Net"},
    ),
    "rows as a sequence": (
        net("return self.b(self.rnn(self.table(x))[0][:, -1])", TABLE, "self.rnn = nn.LSTM(8, 8)"),
        "texts",
        {"rows-read-as-positions": "rnn"},
    ),
    "term kept on self": (
        net("h = self.a(x); self.kl = h.square().mean(); return self.b(h)", "self.kl = 0")
        + loop("F.cross_entropy(model(x), labels) + model.kl"),
        "loader",
        {"state-set-on-replica": "Net"},
    ),
    "step counter": (
        net("self.calls += 1; return self.b(x) * min(1, self.calls / 100)", "self.calls = 0"),
        "loader",
        {"state-set-on-replica": "Net"},
    ),
    "running centre": (
        net("self.centre.lerp_(x.mean(0), 0.1); return self.b(x)", "self.register_buffer('centre', torch.zeros(8))"),
        "loader",
        {"state-set-on-replica": "Net"},
    ),
    "weight replaced": (
        net("self.b.weight.data = self.b.weight.data.renorm(2, 0, 0.1); return self.b(x)"),
        "loader",
        {"state-set-on-replica": "b"},
    ),
    "running centre in a weight": (
        net("out = self.b(x - self.a.bias); self.a.bias.data.lerp_(x.mean(0), 0.1); return out"),
        "loader",
        {"state-set-on-replica": "a"},
    ),
    "unknown in backward, beside an unused state": (
        net("h = self.a(x); h.register_hook(lambda g: g / g.norm()); return self.b(h), h[None]"),
        "loader",
        {"unknown-difference": "a"},
    ),
    "two reasons": (
        with_loss(
            "return F.cross_entropy(self.b(self.norm(x)), labels, reduction='sum')", "self.norm = nn.BatchNorm1d(8)"
        )
        + MEAN,
        "loader",
        {"statistic-per-gpu": "norm", "summed-loss-averaged": "Net"},
    ),
    "unknown": (
        "class Odd(nn.Module):\n    def forward(self, x):\n        return x / len(x)\n" + MLP.format("Odd()"),
        "loader",
        {"unknown-difference": "model[1]"},
    ),
    "unknown in backward": (
        net("h = self.a(x); h.register_hook(lambda g: g / g.norm()); return self.b(h)"),
        "loader",
        {"unknown-difference": "a"},
    ),
}

TRAINER = """
import transformers as tf
small = dict(vocab_size=30, hidden_size=8, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16)
gpt2 = tf.GPT2Config(vocab_size=30, n_embd=8, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
t5 = tf.T5Config(vocab_size=30, d_model=8, d_kv=4, d_ff=16, num_layers=1, num_heads=2, decoder_start_token_id=0)
vision = dict(small, image_size=8, patch_size=4)
pixels = torch.randn(32, 3, 8, 8)

def trainer_of(model, options={}, kind=tf.Trainer, **columns):
    rows = [dict(zip(columns, row)) for row in zip(*columns.values())]
    arguments = tf.TrainingArguments("out", per_device_train_batch_size=4, report_to=[], max_steps=2, **options)
    return kind(model, arguments, train_dataset=rows)
"""
