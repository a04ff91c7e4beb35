"""Try a patch to a model's code on a stand-in, with the arguments of the forward pass that failed."""

from collections.abc import Callable

from torch import nn

from nbguard.patching.errors import CannotPatch
from nbguard.patching.next_cell import NextCell
from nbguard.scene.frames import Frame
from nbguard.scene.isolation import borrowed, probing
from nbguard.scene.kinds import is_module
from nbguard.scene.nested import map_tensors
from nbguard.scene.scene import Scene


def running_model(scene: Scene, inside: Frame) -> Frame | None:
    """The frame, with its `self`, `args` and `kwargs`, in which torch called the outermost module around this one."""
    outer = scene.frames[: scene.frames.index(inside)]
    calls = (frame for frame in outer if frame.is_in("torch/nn/modules/module.py", "_call_impl"))
    return next((f for f in calls if is_module(f.owner) and not isinstance(f.owner, nn.DataParallel)), None)


def rehearse(cell: NextCell, inside: Frame, prepare: Callable[[nn.Module], object] = lambda model: None) -> str | None:
    """What was checked; None if the failure was in no model. `prepare` does to the stand-in what the patch does."""
    call, running = cell.scene.replica_call, running_model(cell.scene, inside)
    if call is None and running is None:
        return None
    original = call.model if call else running.owner if running else None
    assert original is not None
    try:
        # A function kept on the model can lead back to the original, so that must not notice either.
        with cell.trial(), borrowed(original), probing(original) as model:
            prepare(model)
            if call:
                args, kwargs = call.sample(sum(call.rows))
                call.wrap(model)(*args, **kwargs)
            elif running:
                given = map_tensors(
                    lambda tensor: tensor.detach().clone(), (running.locals["args"], running.locals["kwargs"])
                )
                model(*given[0], **given[1])
    except Exception as error:
        raise CannotPatch("the forward pass still fails") from error
    return "the forward pass that failed now runs" + (f" on {len(call.rows)} GPUs" if call else "")
