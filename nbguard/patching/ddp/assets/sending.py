"""Save the notebook's variables for the script."""

import logging
import types

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from .pickling import save
from .run_state import FOLDER, run
from .states import TRAINED, random_state


def is_updated_in_place(value):
    """Models, optimizers, datasets and loaders are too, wherever they are. All else comes back as a new object."""
    if isinstance(value, (*TRAINED, Dataset, DataLoader, type, types.FunctionType, types.ModuleType, logging.Logger)):
        return False
    has_attributes = getattr(value, "__dict__", None) and not type(value).__module__.startswith("pandas")
    return bool(has_attributes) or isinstance(value, (torch.Tensor, np.ndarray, list, dict))


def send(variables):
    """Save these variables for the script, all in one file, so that an optimizer still holds its model's weights."""
    run.objects = list({id(value): value for value in variables.values() if is_updated_in_place(value)}.values())
    cudnn = torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark
    deterministic = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
    settings = torch.get_default_dtype(), torch.get_float32_matmul_precision(), *deterministic, cudnn
    loggers = [logging.getLogger(), *(value for value in variables.values() if isinstance(value, logging.Logger))]
    loggers = [(logger.name, logger.level, handlers_of(logger)) for logger in dict.fromkeys(loggers)]
    saved = {"settings": settings, "random": random_state(), "loggers": loggers}
    # `run.objects` comes last, as saving the variables adds the models and optimizers in them to it.
    save({**saved, "variables": variables, "objects": run.objects}, FOLDER / "start.pt", met=run.objects)


def handlers_of(logger):
    own = [handler for handler in logger.handlers if type(handler).__module__.startswith("logging")]
    streams = [handler for handler in own if isinstance(handler, logging.StreamHandler)]
    return [(getattr(handler, "baseFilename", None), handler.level, handler.formatter) for handler in streams]
