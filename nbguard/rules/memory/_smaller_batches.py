"""Lower the batch size, wherever it is set."""

import ast

from torch import nn

from nbguard.patching.errors import CannotPatch
from nbguard.patching.loaders import change_loader
from nbguard.patching.next_cell import NextCell
from nbguard.patching.syntax import operand
from nbguard.patching.trainers import TrainerEditor
from nbguard.report.sizes import in_units
from nbguard.rules.memory._footprint import measure
from nbguard.rules.memory._parts import Parts
from nbguard.rules.memory._shortage import Shortage
from nbguard.scene.kinds import is_a, is_tensor
from nbguard.scene.layer_calls import layer_calls
from nbguard.scene.source import Site, called_name, root_name
from nbguard.scene.step_replay import Step


def measured(shortage: Shortage, rows: int, freed: int = 0) -> str | None:
    if shortage.footprint is None:
        return None
    need, room = in_units(shortage.need(rows)), in_units(shortage.room(freed))
    return f"going by a run on fake tensors, a batch of {rows:,} needs about {need}, and {room} is left for it"


def _fitting(shortage: Shortage, batch: int, *, must_divide: bool) -> int:
    size = shortage.fitting_rows(batch, must_divide=must_divide)
    has_batchnorm = any(isinstance(m, nn.BatchNorm1d) for model in shortage.scene.models for m in model.modules())
    if size is None or (size == 1 and has_batchnorm and not shortage.is_evaluating):
        raise CannotPatch("no batch fits")
    return size


def accumulate(shortage: Shortage, cell: NextCell) -> tuple[str, int]:
    """Train on smaller batches with the same effective size. Returns a title, and the rows of one forward pass."""
    scene, step = shortage.scene, shortage.step
    if scene.trainer_run:
        return _in_trainer(shortage, cell)
    if step and step.frame and shortage.footprint:
        size = _fitting(shortage, shortage.rows, must_divide=False)
        Parts(cell, step, shortage.footprint, size).write()
        return f"Take each batch of {shortage.rows:,} in parts of {size:,}, with gradient accumulation", size
    return _in_lightning(shortage, cell)


def _in_trainer(shortage: Shortage, cell: NextCell) -> tuple[str, int]:
    editor = TrainerEditor(cell)
    arguments = editor.run.trainer.args
    size = _fitting(shortage, arguments.per_device_train_batch_size, must_divide=True)
    steps = arguments.gradient_accumulation_steps * arguments.per_device_train_batch_size // size
    values = {"per_device_train_batch_size": str(size), "gradient_accumulation_steps": str(steps)}
    if editor.run.evaluation_sets and arguments.per_device_eval_batch_size > size:
        values["per_device_eval_batch_size"] = str(size)
    if not _set_in_constructor(cell, values):
        editor.insert("\n".join(f"{editor.name}.args.{name} = {value}" for name, value in values.items()))
        editor.insert(f"{editor.name}._train_batch_size = {editor.name}.args.train_batch_size  # Trainer's own copy")
    return f"Use `per_device_train_batch_size={size}` with `gradient_accumulation_steps={steps}`", size * shortage.gpus


def _set_in_constructor(cell: NextCell, values: dict[str, str]) -> bool:
    """If the cell makes both the arguments and the Trainer."""
    calls = [call for call in cell.source.root.find(ast.Call, nested=False) if cell.runs(call)]
    made = [call for call in calls if (called_name(call.node) or "").endswith("TrainingArguments")]
    makes_trainer = any((called_name(call.node) or "").endswith("Trainer") for call in calls)
    if len(made) != 1 or not makes_trainer or any(keyword.arg is None for keyword in made[0].node.keywords):
        return False
    cell.set_arguments(made[0], values)
    return True


def _in_lightning(shortage: Shortage, cell: NextCell) -> tuple[str, int]:
    scene = shortage.scene
    fitters = (f.owner for f in scene.frames if is_a(f.owner, "lightning.Trainer", "pytorch_lightning.Trainer"))
    fitter, call = next(fitters, None), scene.user_frames[0].site
    if fitter is None or call is None or called_name(call.node) != "fit" or not (scene.feed and scene.feed.batch_size):
        raise CannotPatch("the loop is out of reach")
    size = _fitting(shortage, scene.feed.batch_size, must_divide=True)
    steps = fitter.accumulate_grad_batches * scene.feed.batch_size // size
    change_loader(cell, scene.feed, batch_size=str(size))
    made = [site for site in cell.source.root.calls("Trainer", nested=False) if cell.runs(site)]
    if len(made) == 1:
        cell.set_arguments(made[0], {"accumulate_grad_batches": str(steps)})
    elif root_name(call.node.func.value):
        cell.insert_before(call, f"{call.at(call.node.func.value).text}.accumulate_grad_batches = {steps}")
    else:
        raise CannotPatch("the Trainer has no name")
    return f"Use batches of {size:,} with gradient accumulation, `accumulate_grad_batches={steps}`", size


def evaluate_in_parts(shortage: Shortage, cell: NextCell) -> tuple[str, int]:
    """Evaluation has no gradients to accumulate. Returns a title, and the rows of one forward pass."""
    scene = shortage.scene
    if scene.trainer_run:
        editor = TrainerEditor(cell)
        size = _fitting(shortage, editor.run.trainer.args.per_device_eval_batch_size, must_divide=False)
        editor.insert(f"{editor.name}.args.per_device_eval_batch_size = {size}")
        editor.insert(f"{editor.name}.args.eval_accumulation_steps = 1  # collect predictions on the CPU")
        return f"Use `per_device_eval_batch_size={size}`", size * shortage.gpus
    size = _fitting(shortage, shortage.rows, must_divide=False)
    if scene.feed and scene.feed.batch_size and scene.feed.batch_size >= shortage.rows:
        change_loader(cell, scene.feed, batch_size=str(size))
    else:
        site, text = split_call(shortage, cell, size)
        cell.replace(site, text)
    return f"Evaluate in batches of {size:,}", size


def split_call(shortage: Shortage, cell: NextCell, size: int) -> tuple[Site, str]:
    """`model(x)` on a whole dataset, as a loop over parts of `x`."""
    calls = shortage.scene.shared(layer_calls)
    use = calls[0].use if calls else None
    if use is None or len(calls[0].args) != 1 or calls[0].kwargs or not is_tensor(calls[0].args[0]):
        raise CannotPatch("the model takes more than one tensor")
    if not (shortage.footprint and _returns_rows(shortage)):
        raise CannotPatch("the model's output cannot be joined")
    model, given, part = use.site.at(use.site.node.func), use.site.at(use.site.node.args[0]), cell.new_name("part")
    return (
        use.site,
        f"{cell.imported('torch')}.cat([{model.text}({part}) for {part} in {operand(given)}.split({size})])",
    )


def _returns_rows(shortage: Shortage) -> bool:
    forward = Step.of_forward(shortage.scene)
    found = measure(forward, grad=False) if forward else None
    return found is not None and is_tensor(found.replay.value) and found.replay.value.shape[:1] == (found.rows,)
