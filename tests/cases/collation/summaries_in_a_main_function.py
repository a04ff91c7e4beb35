# /// case
# title = "Everything is local to main(), and the summaries are not padded"
# kind = "ragged-batch"
# gpus = 0
# raises = "Unable to create tensor"
# rule = "labels-not-padded"
# facts = ["labels"]
# ///

# %% setup
import torch
from torch.utils.data import DataLoader
from transformers import BertTokenizer, DataCollatorWithPadding, T5Config, T5ForConditionalGeneration


def main():
    tok = BertTokenizer(vocab={t: i for i, t in enumerate("[PAD] [UNK] [CLS] [SEP] [MASK] a b".split())}, model_input_names=["input_ids", "attention_mask"])
    t5 = T5ForConditionalGeneration(T5Config(vocab_size=7, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=1, decoder_start_token_id=0))
    pairs = [tok("a b " * (2 + i % 3), text_target="b " * (1 + i % 2)) for i in range(8)]
    collator = DataCollatorWithPadding(tok)
    learnt = 0
    for batch in DataLoader(pairs, batch_size=4, collate_fn=collator):
        t5(**batch).loss.backward()
        learnt += int((batch["labels"] != -100).sum())
    return learnt

# %% train
learnt = main()

# %% check
assert learnt == 28
