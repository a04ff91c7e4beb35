# /// case
# title = "The tokenizer has a pad token and the classifier's config does not"
# kind = "ragged-batch"
# gpus = 0
# raises = "no padding token is defined"
# rule = "no-pad-token"
# facts = ["pad_token_id"]
# ///

# %% setup
import datasets
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from torch.utils.data import DataLoader
from transformers import GPT2Config, GPT2ForSequenceClassification, PreTrainedTokenizerFast, Trainer, TrainingArguments

torch.manual_seed(0)
words = [f"w{i}" for i in range(10, 30)]
core = Tokenizer(models.WordLevel({t: i for i, t in enumerate(["<end>", *words])}, unk_token="<end>"))
core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
tok = PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>", unk_token="<end>", model_input_names=["input_ids", "attention_mask"])
net = GPT2ForSequenceClassification(GPT2Config(vocab_size=21, n_positions=32, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0))
texts = [" ".join(words[i % 7 : i % 7 + 2 + i % 5]) for i in range(24)]
tok.pad_token = tok.eos_token

# %% train
out = net(**tok(texts, padding=True, return_tensors="pt"), labels=torch.arange(24) % 2)
out.loss.backward()

# %% check
assert net.config.pad_token_id == tok.pad_token_id and len(out.logits) == 24
