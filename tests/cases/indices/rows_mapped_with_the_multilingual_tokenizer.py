# /// case
# title = "The data was tokenised in an earlier cell with another checkpoint's tokenizer"
# kind = "index-range"
# rule = "tokenizer-from-another-checkpoint"
# gpus = 0
# raises = "index out of range"
# facts = ["multilingual", "english"]
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split
import datasets
from transformers import BertConfig, BertForSequenceClassification, BertTokenizer, DataCollatorWithPadding, Trainer, TrainingArguments

torch.manual_seed(0)
special, words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"], list("abcdef")
for folder, entries in {"english": words, "multilingual": list("uvwxyz") + words}.items():
    BertTokenizer(vocab={token: i for i, token in enumerate(special + entries)}).save_pretrained(folder)
BertForSequenceClassification(BertConfig(vocab_size=11, max_position_embeddings=8, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1)).save_pretrained("english")
raw = datasets.Dataset.from_dict({"text": ["a b c", "d e"] * 4, "label": [0, 1] * 4})

# %% setup
tokenizer = BertTokenizer.from_pretrained("multilingual")


def encode(rows):
    return tokenizer(rows["text"])


encoded = raw.map(encode, batched=True)
collator = DataCollatorWithPadding(tokenizer)
model = BertForSequenceClassification.from_pretrained("english")

# %% train
trainer = Trainer(model, TrainingArguments("out", max_steps=2, save_strategy="no", report_to=[]), collator, encoded)
trainer.train()

# %% check
assert trainer.state.global_step == 2 and trainer.train_dataset[0]["input_ids"] == [2, 5, 6, 7, 3]
