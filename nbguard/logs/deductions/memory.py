"""The GPU is out of memory."""

from nbguard.logs.deduction import Cause, Deduction, Fix, message
from nbguard.logs.log import Sighting

_SIZE = r"(\d{1,9}(?:\.\d{1,3})? [KMGT]?i?[Bb](?:ytes)?)"
_BEFORE_ANY_BATCH = ("_apply", "from_pretrained", "_init_group")  # moving a model; making an optimizer's state

_BATCH = Cause(
    "batch-too-large",
    "A batch's activations do not fit beside the weights and the optimizer's state.",
    Fix(
        "Halve the batch, and accumulate gradients",
        "batch_size //= 2  # Trainer: per_device_train_batch_size\n"
        "accumulation_steps *= 2  # Trainer: gradient_accumulation_steps",
        "changes-training",
        "A step sees as many rows as before, but BatchNorm and contrastive losses see half.",
    ),
)
_EVALUATION = Cause(
    "evaluation-keeps-graph",
    "Evaluation runs with gradients, and so keeps every activation.",
    Fix("Evaluate without gradients", "with torch.no_grad():\n    outputs = model(inputs)"),
)
_KEPT = Cause(
    "results-kept-on-gpu",
    "A list or a running total keeps each step's tensors, and their graphs with them.",
    Fix("Keep numbers, not tensors", "losses.append(loss.item())"),
)
_PINNED = Cause(
    "leftovers-fill-gpu",
    "An earlier model, an earlier traceback or another process holds the memory.",
    Fix("See what holds it", "print(torch.cuda.memory_summary())  # and nvidia-smi, for other processes"),
)
_MODEL = Cause("model-too-large", "The weights, gradients and optimizer state fill the GPU, whatever the batch.")


@message(rf"CUDA out of memory\.(?: Tried to allocate {_SIZE})?", r"CUDA error: out of memory()")
def out_of_memory(seen: Sighting) -> Deduction:
    total = seen.find(rf"total capac[it]{{2}}y of {_SIZE}") or seen.find(rf"{_SIZE} total capacity")
    gpu = f"the GPU of {total[1]}" if total else "the GPU"
    known = f"torch asked for {seen[1] or 'more memory'}, which {gpu} did not have free."
    causes = [_BATCH, _KEPT, _PINNED, _MODEL]
    if any(frame.function in _BEFORE_ANY_BATCH for frame in seen.frames):
        causes = [_MODEL, _PINNED]
    elif seen.is_evaluating and not seen.under_trainer:
        causes.insert(0, _EVALUATION)
    elif seen.progress and seen.progress[0] > 2:
        known += f" {seen.progress[0]:,} steps had fitted, so either memory grows or this batch is larger than those."
        causes = causes if seen.under_trainer else [_KEPT, _BATCH, _PINNED]
    return Deduction(
        title="the GPU is out of memory",
        known=known,
        causes=causes,
        unknown="what holds the memory",
        facts={"requested": seen[1] or None, "capacity": total[1] if total else None},
    )
