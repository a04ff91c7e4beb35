# /// case
# title = "Labels were copied from the inputs, though the masking collator makes its own"
# kind = "ragged-batch"
# gpus = 0
# raises = "Unable to create tensor"
# rule = "labels-not-padded"
# facts = ["labels"]
# ///

# %% setup
import datasets
import torch
from torch.utils.data import DataLoader
from transformers import BertConfig, BertForMaskedLM, BertTokenizer, Trainer, TrainingArguments, DataCollatorForLanguageModeling

torch.manual_seed(0)
words = [f"w{i}" for i in range(10, 30)]
tok = BertTokenizer(vocab={t: i for i, t in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])})
net = BertForMaskedLM(BertConfig(vocab_size=25, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1))
texts = [" ".join(words[i % 7 : i % 7 + 2 + i % 5]) for i in range(24)]
rows = [{**tok(text), "labels": tok(text).input_ids} for text in texts]

# %% train
for batch in DataLoader(rows, 24, collate_fn=DataCollatorForLanguageModeling(tok, mlm_probability=0.5)):
    loss = net(**batch).loss

# %% check
assert loss.isfinite() and (batch["input_ids"] == tok.mask_token_id).any()
