"""Read and set the state of models, optimizers, trainers and random generators."""

import random

import numpy as np
import torch
from torch import nn

TRAINED = (nn.Module, nn.Parameter, torch.optim.Optimizer)


def contents(thing):
    """What the notebook needs in order to make its own object like this one."""
    if isinstance(thing, torch.Tensor):
        return thing.detach(), thing.requires_grad
    if isinstance(thing, (np.ndarray, list)):
        return thing.copy()
    if isinstance(thing, dict):
        return dict(thing)
    if isinstance(thing, torch.optim.Optimizer):  # a scheduler has wrapped `step`, to count its calls
        return {key: value for key, value in vars(thing).items() if key != "step" and not key.endswith("_hooks")}
    if is_data_module(thing):
        return {key: value for key, value in vars(thing).items() if key != "trainer"}
    if not isinstance(thing, nn.Module):
        return dict(vars(thing))
    inside = dict(thing.__getstate__())
    # These are Accelerate's, for one process. It would not put a model that it has prepared under DDP.
    if inside.pop("_is_accelerate_prepared", False) and "_original_forward" in inside:
        inside["forward"] = inside.pop("_original_forward")
        if getattr(inside["forward"], "__func__", None) is type(thing).forward:
            del inside["forward"]
    return inside


def is_data_module(thing):
    return any(cls.__name__ == "LightningDataModule" for cls in type(thing).__mro__)


def state_of(thing):
    """The state of something that cannot be saved whole, and that the script makes again."""
    if isinstance(thing, nn.Module):
        return {"weights": weights_of(thing)}
    if hasattr(thing, "get_train_dataloader"):
        return {"weights": weights_of(thing.model, frozen=False), "trainer_state": thing.state}
    if hasattr(thing, "fit_loop"):
        callbacks = {callback.state_key: callback.state_dict() for callback in thing.callbacks}
        loop = thing.fit_loop.state_dict() if thing.lightning_module else None
        logs = {"logs": thing.callback_metrics, "versions": [logger.version for logger in thing.loggers]}
        return {"module": thing.lightning_module, "loop": loop, "callbacks": callbacks, **logs}
    return {"state_dict": thing.state_dict()} if hasattr(thing, "state_dict") else {}


def load_state(thing, state):
    if "weights" in state:
        own = tensors_of(thing if isinstance(thing, nn.Module) else thing.model)
        for name, (values, is_trained) in state["weights"].items():
            if name not in own and "lora_" in name:  # a trainer has added it, and will again
                continue
            name = name if name in own else name.replace(".base_layer", "")
            own[name].data, own[name].requires_grad = values.to(own[name].device), is_trained
    if "trainer_state" in state:
        thing.state = state["trainer_state"]
    if "state_dict" in state:
        thing.load_state_dict(state["state_dict"])
    if state.get("loop"):
        thing.strategy.connect(state["module"])
        thing.fit_loop.load_state_dict(state["loop"])
        thing.callback_metrics.update(state["logs"])
        for logger, version in zip(thing.loggers, state["versions"], strict=False):
            logger._version = version  # or it would point to a new, empty folder
        for callback in thing.callbacks:
            if saved := state["callbacks"].get(callback.state_key):
                vars(callback).update({"dirpath": saved["dirpath"]} if "dirpath" in saved else {})
                callback.load_state_dict(saved)


def tensors_of(model):
    model = model.module if isinstance(model, nn.DataParallel) else model
    return {**dict(model.named_parameters()), **dict(model.named_buffers())}


def weights_of(model, frozen=True):
    """Quantized weights cannot be trained, and are left out."""
    return {
        name: (tensor.detach().cpu(), tensor.requires_grad)
        for name, tensor in tensors_of(model).items()
        if not isinstance(tensor, nn.Parameter) or tensor.requires_grad or (frozen and tensor.is_floating_point())
    }


def random_state():
    on_gpu = torch.cuda.get_rng_state().numpy() if torch.cuda.is_initialized() else None
    return torch.get_rng_state().numpy(), on_gpu, np.random.get_state(), random.getstate()


def set_random_state(state):
    torch.set_rng_state(torch.tensor(state[0], device="cpu"))
    if state[1] is None:
        torch.cuda.manual_seed(torch.initial_seed())
    elif torch.cuda.is_initialized():
        torch.cuda.set_rng_state(torch.tensor(state[1], device="cpu"))
    np.random.set_state(state[2])
    random.setstate(state[3])
