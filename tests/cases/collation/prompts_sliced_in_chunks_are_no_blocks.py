# /// case
# title = "Examples are tokenised 16 at a time, which is not a cutting into blocks"
# kind = "ragged-batch"
# gpus = 0
# raises = "expected sequence of length"
# rule = "rows-not-padded"
# facts = ["input_ids"]
# ///

# %% setup
import datasets
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from torch.utils.data import DataLoader
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast, Trainer, TrainingArguments, default_data_collator

torch.manual_seed(0)
words = [f"w{i}" for i in range(10, 30)]
core = Tokenizer(models.WordLevel({t: i for i, t in enumerate(["<end>", *words])}, unk_token="<end>"))
core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
tok = PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>", unk_token="<end>", model_input_names=["input_ids", "attention_mask"])
net = GPT2LMHeadModel(GPT2Config(vocab_size=21, n_positions=32, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0))
texts = [" ".join(words[i % 7 : i % 7 + 2 + i % 5]) for i in range(24)]
rows = []
for at in range(0, len(texts), 16):
    rows += [{"input_ids": ids, "labels": ids} for ids in tok([text + " <end>" for text in texts[at : at + 16]]).input_ids]

# %% train
learnt = 0
for batch in DataLoader(rows, batch_size=8, collate_fn=default_data_collator):
    net(**batch).loss.backward()
    learnt += int((batch["labels"] != -100).sum())

# %% check
assert learnt == sum(len(row["labels"]) for row in rows)
