# /// case
# title = "No pad token, and every text ends in end-of-text"
# kind = "ragged-batch"
# gpus = 0
# raises = "does not have a padding token"
# rule = "no-pad-token"
# facts = ["pad_token"]
# ///

# %% setup
import datasets
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from torch.utils.data import DataLoader
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast, Trainer, TrainingArguments, DataCollatorForLanguageModeling

torch.manual_seed(0)
words = [f"w{i}" for i in range(10, 30)]
core = Tokenizer(models.WordLevel({t: i for i, t in enumerate(["<end>", *words])}, unk_token="<end>"))
core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
tok = PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>", unk_token="<end>", model_input_names=["input_ids", "attention_mask"])
net = GPT2LMHeadModel(GPT2Config(vocab_size=21, n_positions=32, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0))
texts = [" ".join(words[i % 7 : i % 7 + 2 + i % 5]) for i in range(24)]
replies = [tok(text + " <end>") for text in texts]
opt = torch.optim.AdamW(net.parameters())

# %% train
stops = 0
for batch in DataLoader(replies, 8, collate_fn=DataCollatorForLanguageModeling(tok, mlm=False)):
    loss = net(**batch).loss
    opt.zero_grad()
    loss.backward()
    opt.step()
    stops += int((batch["labels"] == tok.eos_token_id).sum())

# %% check
assert stops == 24
