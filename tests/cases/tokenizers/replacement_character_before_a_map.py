# /// case
# title = "An undecodable byte became a token, and the data was tokenised in an earlier cell"
# kind = "tokenizer-vocab"
# gpus = 0
# raises = "size of tensor"
# rule = "shredding-added-token"
# facts = ["fffd"]
# ///

# %% setup
import datasets
import torch
from torch.utils.data import DataLoader
from transformers import BertConfig, BertForSequenceClassification, BertTokenizer, Trainer, TrainingArguments

torch.manual_seed(0)
words = [f"w{i}" for i in range(10, 30)]
tok = BertTokenizer(vocab={t: i for i, t in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])})
net = BertForSequenceClassification(BertConfig(vocab_size=25, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1, max_position_embeddings=12))
texts = [" ".join(words[i % 7 : i % 7 + 2 + i % 5]) for i in range(24)]
tok.add_tokens(b"lol \xff omg".decode(errors="replace").split())
net.resize_token_embeddings(len(tok))

# %% setup
def encode(batch):
    return tok(batch["text"])


posts = datasets.Dataset.from_dict({"text": texts, "label": [0, 1] * 12})
posts = posts.map(encode, batched=True, remove_columns=["text"])
trainer = Trainer(net, TrainingArguments("out", per_device_train_batch_size=8, num_train_epochs=1, save_strategy="no", report_to=[]), train_dataset=posts, processing_class=tok)

# %% train
trainer.train()

# %% check
assert trainer.state.global_step == 3
assert [len(ids) for ids in trainer.train_dataset["input_ids"]] == [len(text.split()) + 2 for text in texts]
