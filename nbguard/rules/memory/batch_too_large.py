"""The activations of one batch do not fit on the GPU.

Training keeps the result of nearly every layer until `backward` has used it. These activations grow with the batch,
and often take far more than the weights do. Smaller batches need less, and gradient accumulation keeps the training the
same: the gradients of several small batches are added up before one optimizer step.

    per_device_train_batch_size=8, gradient_accumulation_steps=4   trains like a batch of 32

Only BatchNorm, and losses that compare the rows of a batch, can tell the difference. The failed step's tensors stay on
the GPU for as long as its traceback lives, so free them before you try again: `%nbguard release` does that.
"""

from torch.nn.modules.batchnorm import _BatchNorm

from nbguard.patching.errors import attempts
from nbguard.patching.trainers import continue_training
from nbguard.report import Finding, Patch
from nbguard.report.sizes import in_units
from nbguard.rules.memory._releasing import releasing_cell
from nbguard.rules.memory._shortage import ACTIVATIONS, Shortage
from nbguard.rules.memory._smaller_batches import accumulate, evaluate_in_parts, measured
from nbguard.scene.scene import Scene


def check(scene: Scene) -> Finding | None:
    shortage = scene.shared(Shortage.find) if scene.says("out of memory") else None
    if shortage is None or shortage.cause != "batch":
        return None
    about = f" They need up to about {in_units(shortage.need(shortage.rows))}." if shortage.footprint else ""
    fitting = shortage.fitting_rows(shortage.rows, must_divide=False)
    return shortage.finding(
        f"the activations of a batch of {shortage.rows:,} do not fit",
        f"Activations grow with the batch size.{about}",
        [ACTIVATIONS],
        attempts(lambda: _lower_batch(shortage)),
        f"Run `%nbguard release`, and use batches of {fitting:,} rows. Accumulating gradients keeps the effective "
        "size, unless the loss compares the rows of a batch with each other.",
    )


def _lower_batch(shortage: Shortage) -> Patch:
    scene, cell = shortage.scene, releasing_cell(shortage.scene)
    title, rows = (evaluate_in_parts if shortage.is_evaluating else accumulate)(shortage, cell)
    layers = (layer for model in shortage.scene.models for layer in model.modules())
    differs = not shortage.is_evaluating and any(isinstance(layer, _BatchNorm) and layer.training for layer in layers)
    effect = (
        "Every row is evaluated." if shortage.is_evaluating else "Each optimizer step sees the same rows as before."
    )
    effect += " BatchNorm takes its statistics from the smaller batches." * differs
    ending, restart = continue_training(cell) if scene.trainer_run or not shortage.is_evaluating else ("", "")
    return cell.patch(
        title + ending,
        safety="changes-training" if differs else "safe",
        effect=f"{effect} {restart}",
        checked=measured(shortage, rows),
    )
