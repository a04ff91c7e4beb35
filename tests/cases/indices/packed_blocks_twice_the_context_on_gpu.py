# /// case
# title = "Blocks packed in an earlier cell are twice GPT-2's context, so truncating would lose half"
# kind = "index-range"
# rule = "sequence-beyond-positions"
# gpus = 1
# raises = "device-side assert triggered"
# facts = ["16", "32", "restart"]
# restart = true
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split
from transformers import GPT2Config, GPT2LMHeadModel

torch.manual_seed(0)
blocks = [{"input_ids": ids, "labels": ids} for ids in torch.randint(0, 9, (8, 32))]
loader = DataLoader(blocks, batch_size=4)
lm = GPT2LMHeadModel(GPT2Config(vocab_size=9, n_positions=16, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0)).cuda()

# %% train
tokens = 0
for batch in loader:
    loss = lm(**{key: value.cuda() for key, value in batch.items()}).loss
    loss.backward()
    print(loss.item())
    tokens += batch["input_ids"].numel()

# %% check
assert tokens == 8 * 32
