# /// case
# title = "A loader in the manner of transformers 4 meets two tokens that differ only in case"
# kind = "tokenizer-vocab"
# gpus = 0
# raises = "Non-consecutive"
# rule = "added-tokens-shift-on-reload"
# facts = ["Covid", "covid"]
# advice_only = true
# ///

# %% setup
import torch


def load(vocabulary, added_tok_encoder):
    for token, index in sorted(added_tok_encoder.items(), key=lambda item: item[1]):
        if index != len(vocabulary):
            raise ValueError(f"Non-consecutive added token '{token}' found. Should have index {len(vocabulary)} but has index {index} in saved vocabulary.")
        vocabulary.setdefault(token.lower(), index)

# %% train
load({"a": 0}, {"covid": 1, "Covid": 2, "mask": 3})
