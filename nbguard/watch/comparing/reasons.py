"""Find every reason for a difference, by experiment: take one away, and see what is left."""

import ast
import inspect
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import torch
from torch import nn

from nbguard.integrations.modules import is_batch_norm, own_buffers, own_weights
from nbguard.live.nested import Keys, spelt
from nbguard.live.values import evaluate
from nbguard.report import Finding
from nbguard.report.wording import code
from nbguard.source.sites import Site
from nbguard.watch.comparing import causes, wrapper_patches
from nbguard.watch.comparing.causes import Cause, in_proportion
from nbguard.watch.comparing.comparison import CannotCompare, Comparison
from nbguard.watch.comparing.recording import Key
from nbguard.watch.comparing.remedies import Remedies
from nbguard.watch.comparing.state import Name, is_same
from nbguard.watch.comparing.wording import Wording

NOT_REPEATABLE = (
    "Two runs on one GPU already differ, so a difference on several would prove nothing. Look for random numbers "
    "from a generator that has no seed"
)
_MOST_ROUNDS = 4
_CLEAR_GAP = 1e-2


@dataclass(eq=False)
class Reasons:
    comparison: Comparison
    findings: list[Finding] = field(default_factory=list)
    first_module: str | None = None  # at which the two runs first differ
    first_gap: float | None = None
    random_module: str | None = None  # one whose random numbers could not be held equal
    harmless_state: list[Name] = field(default_factory=list)
    is_complete: bool = True  # false if a difference may hide others behind it
    are_gradients_in_doubt: bool = False
    is_cut_wrongly: bool = False
    _explained: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.subject, self.words = self.comparison.subject, Wording(self.comparison)

    def find(self) -> None:
        left: Comparison | None = None
        if self.comparison.differs and not self._wrong_dimension():
            left = self.comparison if self.comparison.split.error else self._through_modules()
        is_open = left is not None and left.differs and not self._in_outputs_or_loss(left)
        if self.comparison.have_replicas_returned:
            is_open &= not self._lost_state(left, is_open)
        if is_open and left is not None and not left.split.error:
            self._last_resort(left)
        if self._loses_autocast():
            self._add(self.words.lost_autocast())

    def _loses_autocast(self) -> bool:
        """The other runs keep the caller's precision, so that its rounding hides no other reason."""
        comparison = self.comparison
        if comparison.split.autocast is not torch.bfloat16 or comparison.split.error:
            return False
        return torch.float16 in comparison.run(as_in_threads=True).dtypes - comparison.split.dtypes

    def _add(self, finding: Finding, module: str | None = None) -> None:
        self.first_module = module if self.first_module is None else self.first_module
        self.findings.append(finding)

    # The cut

    @property
    def _dim(self) -> int:
        return int(getattr(self.subject.wrapper, "dim", 0))

    def _argument(self, keys: Keys) -> str:
        names = list(inspect.signature(self.subject.model.forward).parameters)
        is_positional = isinstance(keys[0], int) and keys[0] < len(names)
        return spelt((names[keys[0]], *keys[1:]) if is_positional else keys, "input")

    def _wrong_dimension(self) -> bool:
        comparison, rows, cut = self.comparison, self.comparison.batch.rows, self._dim
        given = [(keys, tuple(one.shape)) for keys, one in comparison.whole.calls[0][0].inputs.items() if one.dim() > 1]
        if not given or cut > 1:
            return False
        (keys, shape), dim = given[0], 1 - cut
        if rows is not None and shape[dim] != rows:
            return False
        other = comparison.with_other_split(dim=dim)
        with_rows = [output for output in other.outputs if output.pieces.has_rows and output.pieces.gap() is not None]
        agrees = not other.differs or (bool(with_rows) and not any(map(other.output_differs, with_rows)))
        is_plain = rows is not None and shape[cut] % rows != 0
        parting = causes.first_parting(comparison) if comparison.have_replicas_returned else None
        if not is_plain and not (agrees and (parting or comparison.split.error)):
            return False
        finding = self.words.wrong_dimension(self._argument(keys), shape, dim, agrees=agrees)
        patches = Remedies(comparison).other_dimension(dim) if agrees else ()
        if parting:
            self._note_parting(comparison, *parting)
        self._add(replace(finding, patches=patches, advice=None))
        self.is_cut_wrongly = True
        return True

    def _shared_argument(self) -> Finding | None:
        rows, dim = self.comparison.batch.rows, self._dim
        given = {keys: one.shape for keys, one in self.comparison.calls[0][0].inputs.items() if one.dim() > dim}
        odd = [keys for keys, shape in given.items() if rows and shape[dim] % rows and shape[dim] > 1]
        if rows is None or not odd or len(odd) == len(given):
            return None
        return self.words.shared_argument(self._argument(odd[0]), given[odd[0]], rows)

    # Rows that depend on other rows

    def _note_parting(self, comparison: Comparison, call: int, key: Key, module: str) -> None:
        if self.first_module is None and (pieces := comparison.pieces(call, key)):
            self.first_module, self.first_gap = module, pieces.gap()

    def _through_modules(self) -> Comparison | None:
        """Returns the comparison in which no module parts any more, if there is one."""
        left = self.comparison
        for _ in range(_MOST_ROUNDS):
            if not left.differs or (parting := causes.first_parting(left)) is None:
                return left
            call, _, module = parting
            cause, kind = causes.cause_in(left, call, module), type(self.subject.layer(module))
            alike = [path for path, layer in self.subject.model.named_modules() if type(layer) is kind]
            if cause.kind == "unknown" and self._is_random(left):
                self.random_module = module
                return None
            self._note_parting(left, *parting)
            self._explained.update(alike)
            without = self._in_shares(left, module, alike)
            self._add_cause(left, cause, alike if without else [])
            if without is None:
                break
            left = without
        self.is_complete = False
        return None

    def _in_shares(self, left: Comparison, module: str, alike: list[str]) -> Comparison | None:
        """One GPU, with these modules run on each share by itself. None unless the runs then agree past them."""
        if not module or module in left.plan.in_shares:
            return None
        other = left.again(in_shares=left.plan.in_shares | set(alike), shares=left.shares)
        other.split = left.split
        parting = None if other.whole.error or not other.differs else causes.first_parting(other)
        return None if other.whole.error or (parting and parting[2] in alike) else other

    def _is_random(self, comparison: Comparison) -> bool:
        """Whether the model draws numbers that were not held, also from a generator of the user's own."""
        if comparison.whole.randomness.has_escaped:
            return True
        twice = comparison.with_other_split(gpus=1, is_second_step=True)
        return not comparison.whole.state and any((output.pieces.gap() or 0.0) > 1e-6 for output in twice.outputs)

    def _add_cause(self, left: Comparison, cause: Cause, alike: list[str]) -> None:
        if cause.operation != "batch_norm" and cause.kind != "negatives" and (shared := self._shared_argument()):
            self._add(shared, cause.module)
        elif cause.kind == "statistic":
            self._add(self.words.statistic(cause, alike), cause.module)
        elif cause.kind == "negatives":
            if not any(found.rule == "negatives-per-gpu" for found in self.findings):
                remedies = Remedies(left)
                patches = remedies.first_tried(wrapper_patches.comparing_after_gather(self.subject))
                self._add(replace(self.words.negatives(cause), patches=patches + remedies.one_gpu()), cause.module)
        elif cause.kind == "time-first":
            self._add(self.words.time_first(cause), cause.module)
        else:
            self._add(self.words.unknown(cause), cause.module)

    # The outputs and the loss

    def _in_outputs_or_loss(self, left: Comparison) -> bool:
        """Whether a reason was found there."""
        if not left.have_replicas_returned:
            return False
        before = len(self.findings)
        if not left.split.error:
            self._in_loss(left)
        for output in left.outputs if len(self.findings) == before else ():
            pieces = output.pieces
            is_reduced = pieces.row_dims == () and not pieces.numbers and (pieces.gap() or 0.0) > 10 * left.least_gap
            if pieces.is_square or is_reduced:
                self._add_cause(left, causes.cause_of_output(left, output), [])
                break
        return len(self.findings) > before

    def _in_loss(self, left: Comparison) -> None:
        if patches := Remedies(left).setting():
            self._add(replace(self.words.rounded_count(), patches=patches, advice=None))
            return
        terms, words, gpus = list(causes.causes_of_loss(left)), self.words, len(left.shares[0])
        for term in terms:
            if term.kind == "unknown" and self._is_random(left):
                self.random_module = term.module
                return
            if term.kind not in ("sum", "mean"):
                self._add_cause(left, term, [])
        means, sums = ([term for term in terms if term.kind == kind] for kind in ("mean", "sum"))
        factor = self.subject.gpus if self.subject.trainer is not None else gpus
        multiplied = [term for term in means if math.isclose(sum(term.weights), factor, rel_tol=0.05)]
        unequal = [term for term in means if len(set(term.counts)) > 1 and not in_proportion(term.counts, term.weights)]
        averaged = [term for term in sums if math.isclose(sum(term.weights), 1, rel_tol=0.2)]
        found = [
            *((words.multiplied(term), term) for term in multiplied[:1]),
            *((words.averaged_sum(term, is_whole_loss=sums == terms), term) for term in averaged[:1]),
            *((words.unequal_means(term), term) for term in unequal[:1]),
        ]
        patches = Remedies(left).for_loss(terms, is_multiplied=bool(multiplied)) if found else ()
        for number, (finding, term) in enumerate(found):
            if patches:
                advice = "The patch above fixes this too." if number else None
                finding = replace(finding, patches=() if number else patches, advice=advice)
            self._add(finding, term.module)

    def _last_resort(self, left: Comparison) -> None:
        """No module, output or term of the loss explains what is left."""
        whole, split, remedies = left.whole, left.split, Remedies(left)
        is_multiplied = math.isclose(split.gradient_norm, self.subject.gpus * whole.gradient_norm, rel_tol=0.01)
        if self.random_module is not None:
            return
        if self.subject.trainer is not None and is_multiplied and whole.gradient_norm:
            patches = remedies.for_loss([], is_multiplied=True)
            self._add(replace(self.words.multiplied(None), patches=patches, advice=None))
        elif out_of_place := self._out_of_place(left):
            self._add(out_of_place)
        elif left.do_outputs_differ or left.does_loss_differ or not _may_be_a_flip(left):
            if left.is_loss_random:
                if not self.findings:
                    raise CannotCompare(NOT_REPEATABLE)
                self.is_complete = False
                return
            cause = Cause("unknown", "") if left.do_outputs_differ else None
            self._add(self._shared_argument() or Wording(left).unknown(cause))
        else:
            self.are_gradients_in_doubt = (left.gradient_gap or 0.0) > _CLEAR_GAP

    def _out_of_place(self, comparison: Comparison) -> Finding | None:
        """An output that a loss does not use, such as a recurrent state, explains no difference in its gradients."""
        is_harmless = comparison.loss_gap is not None and not comparison.does_loss_differ
        for output in () if is_harmless else comparison.outputs:
            if comparison.is_misjoined(output):
                return self.words.wrong_gather(output, comparison.split.dim)
            if comparison.is_reordered(output):
                return self.words.other_order(output)
        return None

    def after_failure(self) -> Finding:
        """For a step that fails only on several GPUs, where no rule knows why."""
        outputs = self.comparison.outputs if self.comparison.have_replicas_returned else []
        if misjoined := list(filter(self.comparison.is_misjoined, outputs)):
            return self.words.wrong_gather(misjoined[0], self._dim)
        return (self._shared_argument() if self.comparison.calls else None) or self.words.failure()

    # State

    def _lost_state(self, left: Comparison | None, is_suspect: bool) -> bool:
        """Whether some is lost that can explain a difference in this step's loss."""
        comparison, layer = self.comparison, self.subject.layer
        whole, split = comparison.whole.state, comparison.split.state
        lost = [
            name
            for name, contents in whole.items()
            if not is_same(contents, split.get(name, []), 10 * comparison.least_gap)
            and not (name[0] in self._explained and (name in split or is_batch_norm(layer(name[0]))))
        ]
        if not lost:
            return False
        second = comparison.with_other_split(gpus=1, is_second_step=True)
        is_carried = any((output.pieces.gap() or 0.0) > comparison.least_gap for output in second.outputs)
        read = {name: site for name in lost for site in self._reads(name)}
        lasting = [
            name
            for name in lost
            if name in split
            or _is_saved(layer(name[0]), name[1])
            or not is_same(whole[name], second.split.state.get(name, whole[name]), comparison.least_gap)
        ]
        names = list(dict.fromkeys([*read, *lasting])) or (lost if is_suspect or is_carried else [])
        self.harmless_state = [name for name in lost if name not in names]
        if names:
            site = next(iter(read.values()), None)
            consequence = f"So {code(site.text)} still has its value from before the step." if site else ""
            finding = replace(self.words.lost_state(names, consequence), location=site.location if site else None)
            remedies, spelled = Remedies(left or comparison), list(map(self.words.attribute, names))
            patches = remedies.first_tried(wrapper_patches.keeping_state(comparison, names, spelled), names)
            self._add(replace(finding, patches=patches + remedies.one_gpu()))
        return bool(names)

    def _reads(self, name: Name) -> Iterator[Site]:
        """Where code outside the model reads an attribute of the original."""
        loop, holders = self.comparison.step.loop, (self.subject.layer(name[0]), self.subject.wrapper)
        for source in self.subject.setup.notebook.user_sources():
            for site in source.root.find(ast.Attribute) if name[1] in source.text else ():
                if site.node.attr == name[1] and isinstance(site.node.ctx, ast.Load):
                    variables = self.comparison.step.variables if loop and loop.contains(site) else source.globals
                    holder = evaluate(site.node.value, variables)
                    if holder is not None and any(holder is one for one in holders):
                        yield site


def _may_be_a_flip(comparison: Comparison) -> bool:
    """Where only the gradients differ, rounding may have put the input of one ReLU on the other side of zero."""
    was_rounded = any(output.pieces.gap() for output in comparison.outputs)
    return (comparison.gradient_gap or 1.0) <= _CLEAR_GAP or (comparison.is_coarse and was_rounded)


def _is_saved(layer: nn.Module, name: str) -> bool:
    return name in own_buffers(layer, saved_only=True) or name in own_weights(layer)
