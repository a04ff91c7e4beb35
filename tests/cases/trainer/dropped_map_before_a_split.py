# /// case
# title = "The map's result is lost, and the splits are made from the old dataset"
# kind = "trainer-columns"
# gpus = 0
# raises = "You should supply an encoding"
# rule = "map-result-dropped"
# facts = ["input_ids", "map"]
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
raw = datasets.Dataset.from_dict({"text": texts, "label": [0, 1] * 12})
raw.map(lambda row: tok(row["text"]), remove_columns=["text"])
fit_rows, dev_rows = raw.train_test_split(8, seed=0).values()

# %% train
fit_loader = DataLoader(fit_rows, 8, collate_fn=DataCollatorWithPadding(tok))
dev_loader = DataLoader(dev_rows, 8, collate_fn=DataCollatorWithPadding(tok))
for batch in fit_loader:
    net(**batch).loss.backward()
dev_loss = [net(**batch).loss for batch in dev_loader]

# %% check
assert len(dev_loss) == 1
