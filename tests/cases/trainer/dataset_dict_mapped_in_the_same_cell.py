# /// case
# title = "A DatasetDict's map is dropped just above the Trainer"
# kind = "trainer-columns"
# gpus = 0
# raises = "You should supply an encoding"
# rule = "map-result-dropped"
# facts = ["input_ids"]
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
corpus = datasets.Dataset.from_dict({"text": texts, "label": [0, 1] * 12}).train_test_split(8, seed=0)

# %% train
corpus.map(lambda b: tok(b["text"]), batched=True, remove_columns=corpus["train"].column_names[:1])
trainer = Trainer(net, TrainingArguments("out", per_device_train_batch_size=8, num_train_epochs=1, save_strategy="no", report_to=[]), train_dataset=corpus["train"], eval_dataset=corpus["test"], processing_class=tok)
trainer.train()

# %% check
assert trainer.evaluate()["eval_loss"] > 0
