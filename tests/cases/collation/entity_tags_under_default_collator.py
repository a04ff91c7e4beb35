# /// case
# title = "Trainer pads the tokens of a tagging task but not the tags"
# kind = "ragged-batch"
# gpus = 0
# raises = "Unable to create tensor"
# rule = "labels-not-padded"
# facts = ["labels", "-100"]
# ///

# %% setup
import datasets
import torch
from torch.utils.data import DataLoader
from transformers import BertConfig, BertForTokenClassification, BertTokenizer, Trainer, TrainingArguments

torch.manual_seed(0)
words = [f"w{i}" for i in range(10, 30)]
tok = BertTokenizer(vocab={t: i for i, t in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])})
net = BertForTokenClassification(BertConfig(vocab_size=25, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1, num_labels=3))
texts = [" ".join(words[i % 7 : i % 7 + 2 + i % 5]) for i in range(24)]
ner = datasets.Dataset.from_dict({"text": texts}).map(lambda row: tok(row["text"]))
ner = ner.map(lambda row: {"labels": [-100] + [i % 3 for i in row["input_ids"][1:-1]] + [-100]})
coach = Trainer(net, TrainingArguments("out", per_device_train_batch_size=8, num_train_epochs=1, save_strategy="no", report_to=[]), train_dataset=ner, eval_dataset=ner, processing_class=tok)

# %% train
coach.train()
scores = coach.evaluate()

# %% check
assert sum(int((b["labels"] != -100).sum()) for b in coach.get_train_dataloader()) == sum(len(t.split()) for t in texts)
