# /// case
# title = "An empty cell makes one label None and the others floats"
# kind = "ragged-batch"
# gpus = 0
# raises = "Unable to create tensor"
# rule = "missing-sample"
# facts = ["label", "5"]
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
import pandas as pd

frame = pd.DataFrame({"text": texts, "label": [None if i == 5 else i % 3 for i in range(24)]})
rows = datasets.Dataset.from_pandas(frame).map(lambda b: tok(b["text"]), batched=True)

# %% train
trainer = Trainer(net, TrainingArguments("out", per_device_train_batch_size=8, num_train_epochs=1, save_strategy="no", report_to=[]), train_dataset=rows, processing_class=tok)
trainer.train()

# %% check
assert sum(len(b["labels"]) for b in trainer.get_train_dataloader()) == 23
assert net.config.problem_type == "single_label_classification"
