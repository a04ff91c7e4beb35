# /// case
# title = "Class names in `topic`, for a model with adapters"
# kind = "trainer-columns"
# gpus = 0
# raises = "did not return a loss"
# rule = "label-column-name"
# facts = ["topic"]
# ///

# %% setup
import datasets
import torch
from torch.utils.data import DataLoader
from transformers import BertConfig, BertForSequenceClassification, BertTokenizer, Trainer, TrainingArguments

torch.manual_seed(0)
words = [f"w{i}" for i in range(10, 30)]
tok = BertTokenizer(vocab={t: i for i, t in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])})
net = BertForSequenceClassification(BertConfig(vocab_size=25, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1, id2label={0: "sport", 1: "art"}))
texts = [" ".join(words[i % 7 : i % 7 + 2 + i % 5]) for i in range(24)]
from peft import LoraConfig, get_peft_model

net = get_peft_model(net, LoraConfig(task_type="SEQ_CLS", r=2))
news = datasets.Dataset.from_dict({"text": texts, "topic": ["sport", "art", "art"] * 8}).map(lambda b: tok(b["text"]), batched=True)
trainer = Trainer(net, TrainingArguments("out", per_device_train_batch_size=8, num_train_epochs=1, save_strategy="no", report_to=[]), train_dataset=news, processing_class=tok)

# %% train
trainer.train()

# %% check
assert sum(int(b["labels"].sum()) for b in trainer.get_train_dataloader()) == 16
