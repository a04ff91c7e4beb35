"""Put the script's results into the notebook, and make its trainers again."""

import contextlib
import functools
import sys
from unittest import mock

import numpy as np
import torch

from .pickling import load
from .run_state import FOLDER, run
from .states import load_state, set_random_state


def receive(notebook):
    """Put the script's results into the notebook. Its models, optimizers and lists stay the objects that they were."""
    result = load(FOLDER / "result.pt")
    for index, inside in result["objects"].items():
        thing = run.objects[index]
        if isinstance(thing, torch.Tensor):
            thing.grad = None
            thing.data, thing.requires_grad = inside
        elif isinstance(thing, (np.ndarray, list)):
            thing[... if isinstance(thing, np.ndarray) else slice(None)] = inside
        elif isinstance(thing, dict):
            thing.clear()
            thing.update(inside)
        else:
            vars(thing).update(inside)
    for name, value in result["variables"].items():
        first, *rest = name.split(".")
        if value is NotImplemented:
            print(f"`{name}` cannot be saved, and has not come back from the script.")
        elif rest:
            setattr(functools.reduce(getattr, rest[:-1], notebook[first]), rest[-1], value)
        else:
            notebook[name] = value
    set_random_state(result["random"])
    run.objects, run.states = [], result["states"]
    (FOLDER / "result.pt").unlink()


def receive_states(**things):
    """For what could not come back whole, such as a trainer."""
    for name, thing in things.items():
        load_state(thing, run.states.pop(name))


@contextlib.contextmanager
def one_gpu():
    """A trainer that is made meanwhile uses the first GPU alone."""
    arguments, asked = sys.modules["transformers"].TrainingArguments, []
    with mock.patch.object(arguments, "n_gpu", property(lambda args: asked.append(args) or 1)):
        yield
    for args in asked:
        args._n_gpu = 1  # there is no public switch for DataParallel
