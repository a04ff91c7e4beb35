"""The call of a DataParallel wrapper that a failure goes back to, with its arguments as they were before the split."""

import ast
import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torch import nn

from nbguard.integrations.data_parallel import Stage, Wrapped, running_wrapper, unsplit_call
from nbguard.live.dataflow import binds, depended_on, header_of, parameter_names, part_reaches, reads
from nbguard.live.frames import Frame
from nbguard.live.kinds import is_tensor
from nbguard.live.nested import Keys, leaves
from nbguard.live.tensor_calls import CASTS, MOVES, stripped
from nbguard.live.tracing import Use
from nbguard.live.values import arguments_of
from nbguard.scene.scene import Scene
from nbguard.source.sites import FUNCTIONS, Site

_FAULTS_OF_DATA = (RuntimeError, ValueError, LookupError, TypeError, AttributeError, AssertionError)
_ABOUT_SHAPES = ("size", "shape", "dim", "length", "out of bounds", "out of range", "samples")


@dataclass(eq=False)
class WrapperCall(Wrapped):
    scene: Scene
    wrapper: "nn.DataParallel[Any]"
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    stage: Stage  # where the failure came
    caller: Use | None

    @classmethod
    def find(cls, scene: Scene) -> "WrapperCall | None":
        if not isinstance(scene.error, _FAULTS_OF_DATA) or scene.says("out of memory"):
            return None
        if running_wrapper(scene.frames) is None:
            return next(cls._returned(scene), None)
        found = unsplit_call(scene.frames)
        # No replica has run yet, so an assert is from the last step, whose call was the same but for the batch.
        if scene.device_is_lost and not any(frame.in_replica for frame in scene.frames) and found:
            found = (*found[:3], "later") if found[3] != "gather" else found
        return cls(scene, *found, scene.call_of(found[0])) if found and _has_replicas(found[0]) else None

    @classmethod
    def _returned(cls, scene: Scene) -> Iterator["WrapperCall"]:
        """The calls whose results the failing statement depends on, the latest first."""
        for frame in reversed(scene.user_frames):
            failing = _failing_site(scene, frame)
            for statement in depended_on(failing):
                for site in header_of(statement):
                    use = Use(site, frame)
                    if site.end > failing.end or not _has_replicas(wrapper := use.at(site.node.func).value):
                        continue
                    if found := arguments_of(
                        site.node, frame.variables, scene.notebook, shapes_only=scene.device_is_lost
                    ):
                        yield cls(scene, wrapper, *found, "later", use)
        for model, batch in scene.trainer_run.returned_calls if scene.trainer_run and _is_about_shapes(scene) else ():
            if _has_replicas(model):
                yield cls(scene, model, (), batch, "later", None)

    @property
    def is_trainers(self) -> bool:
        """Whether it was Trainer, and not the user, that made the wrapper."""
        return self.scene.is_trainers(self.model)

    @property
    def failed_on_shapes(self) -> bool:
        """Whether shapes can be to blame. After the gather, that takes an error which speaks of them."""
        return self.stage != "later" or self.scene.device_is_lost or _is_about_shapes(self.scene)

    @property
    def is_recurrent(self) -> bool:
        return any(isinstance(module, nn.RNNBase) for module in self.wrapper.modules())

    def overrides(self, method: str) -> bool:
        """Whether the wrapper has a `scatter` or a `gather` of its own."""
        return getattr(getattr(self.wrapper, method), "__func__", None) is not getattr(nn.DataParallel, method)

    # Arguments

    @cached_property
    def positional_names(self) -> list[str]:
        parameters = inspect.signature(self.model.forward).parameters.values()
        return [parameter.name for parameter in parameters if parameter.kind is parameter.POSITIONAL_OR_KEYWORD]

    @cached_property
    def given(self) -> dict[str, Any] | None:
        """All the arguments by name; None if `forward` has no name for one."""
        if len(self.args) > len(self.positional_names):
            return None
        return {**dict(zip(self.positional_names, self.args, strict=False)), **self.kwargs}

    @cached_property
    def arguments(self) -> dict[str, Any]:
        """The arguments by name, with a dict's entries in place of the dict."""
        found: dict[str, Any] = {}
        for name, value in (self.given or {}).items():
            is_batch = isinstance(value, dict) and all(isinstance(key, str) for key in value)
            found.update(value if is_batch else {name: value})
        return found

    def passed(self, name: str) -> Site | None:
        """The caller's expression for an argument."""
        position = self.positional_names.index(name) if name in self.positional_names else None
        return self.caller.site.argument(name, position) if self.caller else None

    def alias(self, name: str) -> str | None:
        """What the caller calls an argument, where that is not what `forward` calls it."""
        site = (passed := self.passed(name)) and stripped(passed, (*MOVES, *CASTS))
        is_path = site and isinstance(site.node, ast.Name | ast.Attribute | ast.Subscript)
        return site.text if site and is_path and site.text != name else None

    def is_constant(self, name: str) -> bool:
        """Whether the caller is known to pass the same value with every batch."""
        site = self.passed(name)
        if site is None:
            return False
        around = site.enclosing((ast.For, ast.While, *FUNCTIONS))
        if around is None or site.enclosing((ast.ListComp, ast.GeneratorExp)):
            return False
        if not isinstance(around.node, FUNCTIONS):
            return not reads(site) & binds(around)
        given = set(parameter_names(around.node))  # with none, as in `main()`, the function is like a cell
        return bool(given) and not reads(site) & (binds(around) | given - {"self"})

    # Results

    def reaches_failure(self, keys: Keys) -> bool:
        """Whether the failing statement can depend on this output."""
        if self.stage != "later" or self.caller is None or not keys:
            return True
        return part_reaches(self.caller.site, keys[0], _failing_site(self.scene, self.caller.frame))

    @cached_property
    def model_code(self) -> list[Site]:
        """The user's methods of the model and its parts, and the user's functions that those name."""
        scene = self.scene
        modules = {type(module): module for module in self.model.modules()}.values()
        methods = (site for module in modules for site in scene.definitions(module))
        found = dict.fromkeys(site for site in methods if site.node.name != "__init__")
        for method in list(found):
            for name in sorted(reads(method)):
                if inspect.isfunction(function := method.source.globals.get(name)):
                    found.update(dict.fromkeys(scene.definitions(function)))
        return list(found)


def _is_about_shapes(scene: Scene) -> bool:
    assertion = scene.location.text if scene.location and isinstance(scene.error, AssertionError) else ""
    return any(word in f"{scene.message} {assertion}".lower() for word in _ABOUT_SHAPES)


def _failing_site(scene: Scene, frame: Frame) -> Site:
    """A device-side assert is reported by whichever line comes next, so there the loss stands for the failure."""
    assert frame.site is not None
    backward = frame.site.scope.calls("backward", nested=False) if scene.device_is_lost else []
    return backward[0] if len(backward) == 1 else frame.site


def _has_replicas(thing: object) -> bool:
    return issubclass(type(thing), nn.DataParallel) and len(vars(thing).get("device_ids", ())) > 1


def first_tensor(value: Any) -> Any:
    return next((leaf for _, leaf in leaves(value) if is_tensor(leaf)), None)
