# /// case
# title = "The loop pops a text column from a loader that an earlier cell prepared"
# kind = "ragged-batch"
# gpus = 0
# raises = "Unable to create tensor"
# rule = "text-column"
# facts = ["url"]
# ///

# %% setup
import datasets
import torch
from torch.utils.data import DataLoader
from transformers import BertConfig, BertForSequenceClassification, BertTokenizer, Trainer, TrainingArguments, DataCollatorWithPadding

torch.manual_seed(0)
words = [f"w{i}" for i in range(10, 30)]
tok = BertTokenizer(vocab={t: i for i, t in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])})
net = BertForSequenceClassification(BertConfig(vocab_size=25, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1))
texts = [" ".join(words[i % 7 : i % 7 + 2 + i % 5]) for i in range(24)]
from accelerate import Accelerator

pages = datasets.Dataset.from_dict({**tok(texts), "label": [0, 1] * 12, "url": [f"/{i}" for i in range(24)]})
accelerator = Accelerator()
net, loader = accelerator.prepare(net, DataLoader(pages, 8, collate_fn=DataCollatorWithPadding(tok)))

# %% train
visited = []
for batch in loader:
    visited += batch.pop("url")
    accelerator.backward(net(**batch).loss)

# %% check
assert len(set(visited)) == 24
