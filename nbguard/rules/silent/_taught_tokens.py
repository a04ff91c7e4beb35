"""Which tokens a step's loss teaches a language model, going by the gradient of its logits."""

from typing import Any

import torch
from torch import Tensor, nn

from nbguard.scene.scene import Scene
from nbguard.scene.step_replay import Step


def taught_tokens(scene: Scene, head: nn.Module) -> Tensor | None:
    """For each position that the loss counts, the token that it pushes up most. None if the step cannot run again."""
    step, outputs = scene.shared(Step.find), list[tuple[nn.Module, Tensor]]()
    if step is None:
        return None
    shapes = [weight.shape for weight in head.parameters()]

    def note(module: nn.Module, _args: Any, output: Any) -> None:
        is_like_head = type(module) is type(head) and [weight.shape for weight in module.parameters()] == shapes
        if is_like_head and isinstance(output, Tensor) and output.requires_grad:
            outputs.append((module, output))

    with nn.modules.module.register_module_forward_hook(note):
        replay = step.replay()
    loss, logits = replay.value, [output for module, output in outputs if replay.doubles.original(module) is head]
    if not (logits and isinstance(loss, Tensor) and loss.numel() == 1 and loss.requires_grad):
        return None
    try:
        gradients = torch.autograd.grad(loss, logits)
    except RuntimeError:  # it ran out of memory, or the loss does not come from these logits
        return None
    return torch.cat([gradient.argmin(-1)[gradient.any(-1)] for gradient in gradients])
