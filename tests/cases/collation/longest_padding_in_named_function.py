# /// case
# title = "Each map batch is padded to its own longest, and the loop reads `label`"
# kind = "ragged-batch"
# gpus = 0
# raises = "stack expects"
# rule = "padded-inside-map"
# facts = ["map", "input_ids"]
# ///

# %% setup
import datasets
import torch
from torch.utils.data import DataLoader
from transformers import BertConfig, BertForSequenceClassification, BertTokenizer, Trainer, TrainingArguments

torch.manual_seed(0)
words = [f"w{i}" for i in range(10, 30)]
tok = BertTokenizer(vocab={t: i for i, t in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])})
net = BertForSequenceClassification(BertConfig(vocab_size=25, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1))
texts = [" ".join(words[i % 7 : i % 7 + 2 + i % 5]) for i in range(24)]


def encode(batch):
    return tok(batch["text"], padding="longest")


splits = datasets.DatasetDict({name: datasets.Dataset.from_dict({"text": texts, "label": [0, 1] * 12}) for name in ("a", "b")})
splits = splits.map(encode, batched=True, batch_size=3)
splits.set_format("torch", columns=["input_ids", "attention_mask", "label"])

# %% train
seen = 0
for loader in [DataLoader(splits["a"], 8), DataLoader(splits["b"], 8)]:
    for batch in loader:
        net(batch["input_ids"], batch["attention_mask"], labels=batch["label"]).loss.backward()
        seen += int(batch["attention_mask"].sum())

# %% check
assert seen == 2 * sum(len(text.split()) + 2 for text in texts)
