# /// case
# title = "Each clip's features are stored at its own length"
# kind = "trainer"
# gpus = 0
# rule = "whisper-features-do-not-fit"
# raises = ["input_features", "Unable to create tensor"]
# cause = "With padding='longest', one clip is not padded at all."
# facts = ["20", "longest"]
# near = ["clip-too-short"]
# ///

# %% setup
import numpy as np
import torch
from datasets import Dataset
from transformers import Seq2SeqTrainer, Seq2SeqTrainingArguments, WhisperConfig, WhisperFeatureExtractor, WhisperForConditionalGeneration

torch.manual_seed(0)
clips = [{"array": np.random.default_rng(i).normal(size=600 + 80 * i).tolist(), "sampling_rate": 1600} for i in range(12)]
voice = Dataset.from_dict({"audio": clips, "ids": [[1, *range(5, 7 + i % 3), 2] for i in range(12)]}).train_test_split(4, shuffle=False)
feature_extractor = WhisperFeatureExtractor(feature_size=4, sampling_rate=1600, chunk_length=1, hop_length=80, n_fft=160)
model = WhisperForConditionalGeneration(WhisperConfig(vocab_size=12, num_mel_bins=4, d_model=8, encoder_layers=1, decoder_layers=1, encoder_attention_heads=1, decoder_attention_heads=1, encoder_ffn_dim=8, decoder_ffn_dim=8, max_source_positions=10, max_target_positions=8, pad_token_id=0, bos_token_id=1, eos_token_id=2, decoder_start_token_id=1, begin_suppress_tokens=None))

# %% setup
def prepare_dataset(batch):
    audio = batch["audio"]
    batch["input_features"] = feature_extractor(audio["array"], sampling_rate=audio["sampling_rate"], padding="longest").input_features[0]
    batch["labels"] = batch["ids"]
    return batch


voice = voice.map(prepare_dataset, remove_columns=["audio", "ids"])

# %% setup
class DataCollatorSpeechSeq2SeqWithPadding:
    def __init__(self, feature_extractor):
        self.feature_extractor = feature_extractor

    def __call__(self, features):
        input_features = [{"input_features": feature["input_features"]} for feature in features]
        batch = self.feature_extractor.pad(input_features, return_tensors="pt")
        labels = [torch.tensor(feature["labels"][1:]) for feature in features]
        batch["labels"] = torch.nn.utils.rnn.pad_sequence(labels, batch_first=True, padding_value=-100)
        return batch


data_collator = DataCollatorSpeechSeq2SeqWithPadding(feature_extractor)

# %% train
args = Seq2SeqTrainingArguments("out", per_device_train_batch_size=4, num_train_epochs=1, eval_strategy="epoch", save_strategy="no", report_to=[])
trainer = Seq2SeqTrainer(model=model, args=args, train_dataset=voice["train"], eval_dataset=voice["test"], data_collator=data_collator)
trainer.train()

# %% check
assert trainer.state.global_step == 2 and any(0 < row.get("eval_loss", 0) < 1e3 for row in trainer.state.log_history)
whole = feature_extractor(clips[0]["array"], sampling_rate=1600).input_features[0]
stored = np.array(trainer.train_dataset[0]["input_features"])
assert np.allclose(np.delete(stored, [7, 8], 1), np.delete(whole, [7, 8], 1), atol=0.05)  # but at the clip's end
