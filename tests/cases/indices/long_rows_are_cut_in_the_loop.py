# /// case
# title = "Rows are longer than the positions but the loop cuts them; an unrelated gather asserts"
# kind = "unrelated"
# gpus = 1
# raises = "device-side assert triggered"
# ///

# %% setup
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split
from transformers import GPT2Config, GPT2LMHeadModel

torch.manual_seed(0)
rows = [{"input_ids": ids} for ids in torch.randint(0, 9, (8, 32))]
lm = GPT2LMHeadModel(GPT2Config(vocab_size=9, n_positions=16, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0)).cuda()
rarity = torch.rand(4).cuda()

# %% train
for batch in DataLoader(rows, batch_size=4):
    ids = batch["input_ids"][:, :16].cuda()
    print(lm(ids, labels=ids).loss.item(), rarity[ids].sum().item())
