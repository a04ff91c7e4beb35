# /// case
# title = "The classes are in `stars`, beside a row number"
# kind = "trainer-columns"
# gpus = 0
# raises = "did not return a loss"
# rule = "label-column-name"
# facts = ["stars", "labels"]
# ///

# %% setup
import datasets
import torch
from torch.utils.data import DataLoader
from transformers import BertConfig, BertForSequenceClassification, BertTokenizer, Trainer, TrainingArguments

torch.manual_seed(0)
words = [f"w{i}" for i in range(10, 30)]
tok = BertTokenizer(vocab={t: i for i, t in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])})
net = BertForSequenceClassification(BertConfig(vocab_size=25, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1, num_labels=3))
texts = [" ".join(words[i % 7 : i % 7 + 2 + i % 5]) for i in range(24)]
reviews = datasets.Dataset.from_dict({"number": range(24), "text": texts, "stars": [i % 3 for i in range(24)]})
reviews = reviews.map(lambda b: tok(b["text"]), batched=True).train_test_split(8, seed=0)

# %% train
trainer = Trainer(net, TrainingArguments("out", per_device_train_batch_size=8, num_train_epochs=1, save_strategy="no", report_to=[]), train_dataset=reviews["train"], eval_dataset=reviews["test"], processing_class=tok)
trainer.train()
report = trainer.evaluate()

# %% check
assert report["eval_loss"] > 0
