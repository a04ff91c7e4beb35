# /// case
# title = "A sampling function asks the wrapper for `generate`, `device` and `config`"
# kind = "wrapper"
# rule = "attribute-on-wrapper"
# gpus = 2
# raises = "has no attribute 'generate'"
# cause = "All three are on the model inside."
# facts = ["lm", ".module"]
# ///

# %% setup
import torch
from torch import nn
from transformers import GPT2Config, GPT2LMHeadModel

torch.manual_seed(0)
writer = GPT2LMHeadModel(GPT2Config(vocab_size=20, n_positions=16, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0))


def sample(lm, prompt):
    return lm.generate(prompt.to(lm.device), max_new_tokens=2, min_new_tokens=2, pad_token_id=lm.config.eos_token_id)

# %% train
width = writer.config.n_embd
writer = nn.DataParallel(writer).cuda()
opt, samples = torch.optim.SGD(writer.parameters(), lr=0.1), []
for ids in torch.randint(1, 20, (2, 4, 6)):
    writer(input_ids=ids, labels=ids).loss.mean().backward()
    opt.step()
    samples.append(sample(writer, ids[:1]))

# %% check
assert [s.shape for s in samples] == [(1, 8)] * 2 and not isinstance(writer.module, nn.DataParallel)
