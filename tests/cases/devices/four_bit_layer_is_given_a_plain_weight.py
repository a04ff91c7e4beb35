# /// case
# title = "A 4-bit layer is assigned the parameter of the layer that it replaces"
# kind = "device-mismatch"
# rule = "layer-never-quantized"
# raises = "AssertionError"
# needs = ["bitsandbytes"]
# facts = ["model[0]", "Params4bit"]
# ///

# %% setup
import bitsandbytes as bnb
import torch
from torch import nn

plain = nn.Linear(64, 64)
x = torch.randn(8, 64)


def in_4_bits(layer):
    new = bnb.nn.Linear4bit(layer.in_features, layer.out_features, quant_type="nf4")
    new.weight = layer.weight
    new.bias = layer.bias
    return new

# %% train
model = nn.Sequential(in_4_bits(plain))
output = model(x)

# %% check
assert model[0].weight.quant_state.quant_type == "nf4" and plain.weight.dtype == torch.float32
assert (output - plain(x)).abs().mean() < 0.1
