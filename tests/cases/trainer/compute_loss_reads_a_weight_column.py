# /// case
# title = "A Trainer subclass reads a column that Trainer removes"
# kind = "trainer-columns"
# gpus = 0
# raises = "KeyError"
# rule = "columns-removed-too-early"
# facts = ["trust"]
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


class Weighted(Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        trust = inputs.pop("trust")
        return model(**inputs).loss * trust.mean()


rows = datasets.Dataset.from_dict({"text": texts, **tok(texts), "label": [0, 1] * 12, "trust": [0.5] * 24})

# %% train
result = Weighted(net, TrainingArguments("out", per_device_train_batch_size=8, num_train_epochs=1, save_strategy="no", report_to=[]), train_dataset=rows, processing_class=tok).train()

# %% check
assert result.global_step == 3
