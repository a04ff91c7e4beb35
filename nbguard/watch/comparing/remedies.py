"""Patches for a difference. Each is offered only if, with it, the GPUs give what one GPU gave without it."""

import ast
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from nbguard.integrations.hugging_face.trainer import code_for_one_gpu
from nbguard.integrations.modules import own_buffers, plain_attributes
from nbguard.live.kinds import is_tensor
from nbguard.live.nested import Keys
from nbguard.live.notebook import Cell, bindings
from nbguard.live.object_paths import is_identifier, literal
from nbguard.report import Patch
from nbguard.report.model import NOT_TRIED
from nbguard.report.wording import code, counted
from nbguard.watch.comparing.causes import Cause, in_proportion
from nbguard.watch.comparing.comparison import Comparison
from nbguard.watch.comparing.own_loops import own_loops
from nbguard.watch.comparing.state import Name, is_same

_SAME = "The loss and the gradients are those of one GPU with the same batch."
_FOR_TRAINER = '''\
from functools import partial


def {function}(trainer, model, inputs, *args, **kwargs):
    """{purpose}"""
{before}    result = type(trainer).compute_loss(trainer, model, inputs, *args, **kwargs)
    loss, *outputs = result if isinstance(result, tuple) else [result]
{joining}
    return (loss, *outputs) if outputs else loss


{name}.compute_loss = partial({function}, {name})'''
_FOR_WRAPPER = '''\
from functools import partial


def {function}(wrapper, *args, **kwargs):
    """{purpose}"""
{before}    output = type(wrapper).forward(wrapper, *args, **kwargs)
    loss = output{item}
{joining}
{returning}


{name}.forward = partial({function}, {name})'''
_DIVIDING = """\
if kwargs.get("num_items_in_batch") is not None:
    loss = loss.mean() / max(trainer.args.n_gpu, 1)"""
_WEIGHTING = """\
if loss.numel() > 1:
    parts = labels.chunk({gpus})
    counts = loss.float().new_tensor([float({count}) for part in parts])
    loss = (loss.flatten() * counts)[counts > 0].sum() / counts.sum()"""


@dataclass(frozen=True)
class Fix:
    title: str
    lines: str


class Remedies:
    def __init__(self, comparison: Comparison) -> None:
        self.comparison, self.subject = comparison, comparison.subject
        self.trainer = self.subject.trainer
        owner = self.subject.wrapper if self.trainer is None else self.trainer
        self.name = None if owner is None else self.subject.name_of(owner)

    def _patch(self, title: str, lines: str, effect: str) -> Patch:
        start = "" if self.trainer is None else f"{self.name}.train()\n"
        return Patch(title=title, code=f"{lines}\n{start}", original=start, safety="changes-training", effect=effect)

    def _agreement(self, patched: Comparison) -> str:
        gap = patched.gradient_gap
        what = "the outputs agree" if gap is None else f"the gradients differ by {gap:.0e}, which is rounding"
        return f"On the same batch, with {self.subject.gpus} GPUs, {what}."

    def first_that_works(self, fixes: Iterable[Fix], effect: str = _SAME) -> tuple[Patch, ...]:
        return self.first_tried(self._patch(fix.title, fix.lines, effect) for fix in (fixes if self.name else ()))

    def first_tried(self, patches: Iterable[Patch], keeping: Sequence[Name] = ()) -> tuple[Patch, ...]:
        """`keeping` is the state that must also end as it does on one GPU."""
        namespace, whole = self.subject.setup.notebook.namespace, self.comparison.whole
        for patch in patches:
            lines = patch.code.rstrip().removesuffix(f"{self.name}.train()")
            names = {node.id for node in ast.walk(ast.parse(lines)) if isinstance(node, ast.Name)}
            variables = {name: namespace[name] for name in (names | {"__name__"}) & namespace.keys()}
            patched = self.comparison.with_other_split(patch=(lines, variables))
            kept = (is_same(whole.state[one], patched.split.state.get(one, []), patched.least_gap) for one in keeping)
            if not patched.differs and all(kept):
                return (replace(patch, checked=self._agreement(patched), tried=True),)
        return ()

    def other_dimension(self, dim: int) -> tuple[Patch, ...]:
        fixes = [Fix(f"Split the batch on dimension {dim}", f"{self.name}.dim = {dim}")] * (self.trainer is None)
        return self.first_that_works(fixes, "Each GPU gets whole rows, as one GPU would.")

    def one_gpu(self) -> tuple[Patch, ...]:
        """The last resort, where the user's run really is on several."""
        name, gpus = self.name, self.subject.gpus
        if name is None or not self.subject.uses_the_gpus or self.comparison.batch.was_cut:
            return ()
        lines = f"{name}.device_ids = {name}.device_ids[:1]"
        if self.trainer is not None:
            size = self.trainer.args.per_device_train_batch_size * gpus
            lines = f"{name}.args.per_device_train_batch_size = {size}\n{code_for_one_gpu(name)}"
        effect = f"Leaves {counted(gpus - 1, 'GPU')} idle, and the whole batch must fit on the first."
        checked = f"{NOT_TRIED}no run has failed. This batch ran on one GPU, without the optimizer."
        return (replace(self._patch("Use one GPU, with the whole batch", lines, effect), checked=checked),)

    # The loss

    def for_loss(self, terms: Sequence[Cause], *, is_multiplied: bool) -> tuple[Patch, ...]:
        kinds = {term.kind for term in terms}
        edit = ("mean", "sum") if kinds == {"sum"} else ("sum", "mean") if is_multiplied else None
        return (edit and self._edited_loop(*edit)) or self.first_that_works(self._loss_fixes(terms, is_multiplied))

    def setting(self) -> tuple[Patch, ...]:
        """For a Trainer that divides the count of labels among the GPUs."""
        is_off = self.trainer is not None and not getattr(self.trainer.args, "average_tokens_across_devices", True)
        fix = Fix("Count the labels over all the GPUs", f"{self.name}.args.average_tokens_across_devices = True")
        return self.first_that_works([fix] * is_off)

    def _loss_fixes(self, terms: Sequence[Cause], is_multiplied: bool) -> Iterator[Fix]:
        stop = ""
        if self.trainer is not None and is_multiplied:
            stop = f"{self.name}.model_accepts_loss_kwargs = False"
            yield Fix("Tell Trainer that the model does not use `num_items_in_batch`", stop)
            joining = _DIVIDING
            purpose = "Take back Trainer's multiplication by the number of GPUs."
            yield from self._joined("Divide the loss by the number of GPUs", purpose, joining, ()) if not terms else ()
        if not terms or terms[0].output is None:
            return
        keys, uneven = terms[0].output.keys, [term for term in terms if len(set(term.counts)) > 1]
        if all(term.kind == "sum" for term in terms):
            yield from self._joined("Add up the GPUs' losses", "Each GPU's loss is a sum.", "loss = loss.sum()", keys)
        for labels, count in self._ways_to_count(uneven[0]) if uneven else ():
            gpus = "trainer.args.n_gpu" if self.trainer is not None else "len(wrapper.device_ids)"
            purpose = "Weight each GPU's mean by what it was divided by."
            joining = _WEIGHTING.format(count=count, gpus=gpus)
            for fix in self._joined("Weight each GPU's loss by its share", purpose, joining, keys, labels):
                yield Fix(fix.title + ", and stop multiplying it" * bool(stop), f"{fix.lines}\n{stop}".strip())
            break

    def _joined(self, title: str, purpose: str, joining: str, keys: Keys, labels: str = "") -> Iterator[Fix]:
        """A function that gets the GPUs' losses, and makes one of them."""
        item = "".join(f"[{literal(key)}]" for key in keys)
        returning = "return loss"
        if keys and isinstance(keys[0], int):
            returning = f"return (*output[:{keys[0]}], loss, *output[{keys[0] + 1}:])".replace("*output[:0], ", "")
        elif keys:
            returning = f"output{item} = loss\nreturn output"
        taken = self.subject.setup.notebook.namespace
        function = next(name for n in range(1, 1000) if (name := "with_joined_loss" + f"_{n}" * (n > 1)) not in taken)
        template = _FOR_WRAPPER if self.trainer is None else _FOR_TRAINER
        yield Fix(
            title,
            template.format(
                function=function,
                name=self.name,
                purpose=purpose,
                before=f"    labels = {labels}\n" * bool(labels),
                item=item,
                joining=textwrap.indent(joining, "    "),
                returning=textwrap.indent(returning, "    "),
            ),
        )

    def _ways_to_count(self, term: Cause) -> Iterator[tuple[str, str]]:
        """Code for an argument of the model, and code that gets each GPU's count from its `part` of that."""
        assert term.output is not None
        lanes = self.comparison.calls[term.output.call][1]
        given = [keys for keys in reversed(lanes[0].inputs) if all(keys in lane.inputs for lane in lanes)]
        for keys in sorted(given, key=lambda keys: "label" not in str(keys)):
            parts = [lane.inputs[keys] for lane in lanes]
            holder = "inputs" if self.trainer is not None else "args" if isinstance(keys[0], int) else "kwargs"
            ways = [self._counts(part, term.counted) for part in parts]
            for count in ways[0]:
                counts = tuple(way.get(count, 0.0) for way in ways)
                if counts == term.counts if term.counted == "labels" else in_proportion(counts, term.counts):
                    yield holder + "".join(f"[{literal(key)}]" for key in keys), count

    def _counts(self, part: Tensor, counted: str) -> dict[str, float]:
        if not part.dim() or counted == "rows":
            return {"len(part)": len(part)} if part.dim() else {}
        if counted == "class weights":
            labels = part[part >= 0] if part.dtype is torch.long else None
            return {
                f"{name}[part[part >= 0]].sum()": float(weights.detach().cpu()[labels].sum())
                for name, weights in self._vectors()
                if labels is not None and bool((labels < len(weights)).all())
            }
        views = {"part": part, "part[..., 1:]": part[..., 1:]}
        return {
            f"({name} != {ignored}).sum()": float((view != ignored).sum())
            for ignored in (-100, 0, -1, 1, 255)
            for name, view in views.items()
        }

    def _vectors(self) -> Iterator[tuple[str, Tensor]]:
        for path, layer in self.subject.model.named_modules():
            for name, held in (own_buffers(layer) | plain_attributes(layer)).items():
                is_vector = is_tensor(held) and held.dim() == 1 and is_identifier(name)
                if is_vector and (owner := self.subject.layer_code(path)):
                    yield f"{owner}.{name}", held

    def _edited_loop(self, old: str, new: str) -> tuple[Patch, ...]:
        """The user's own cell, with the other way to join the GPUs' losses."""
        loop, setup = self.comparison.step.loop, self.subject.setup
        if loop is None or not loop.source.is_cell or loop.source.root.calls("DataParallel", "compare"):
            return ()  # running such a cell again would wrap the model twice
        if self.name and bindings(loop.source.root, self.name):
            return ()  # or make one that has no wrapper
        text = loop.source.text
        for call in reversed([call for call in loop.calls(old) if isinstance(call.node.func, ast.Attribute)][-3:]):
            end = call.at(call.node.func).end
            edited = text[: end - len(old)] + new + text[end:]
            step = next(own_loops(setup.model, setup.loader, setup.notebook.followed_by(Cell(None, edited, ""))), None)
            if step and not (patched := self.comparison.with_other_split(step)).differs:
                title = f"Join the GPUs' losses with {code(f'.{new}()')}"
                checked = self._agreement(patched)
                return (
                    Patch(
                        title=title,
                        code=edited,
                        original=text,
                        safety="changes-training",
                        effect=_SAME,
                        checked=checked,
                        tried=True,
                    ),
                )
        return ()
