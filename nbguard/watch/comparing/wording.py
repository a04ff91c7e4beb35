"""A finding for each reason why several GPUs give something else than one."""

import math
from collections.abc import Sequence
from typing import Any

from nbguard.integrations.modules import is_batch_norm
from nbguard.live.nested import Keys, spelt
from nbguard.report import Finding
from nbguard.report.wording import agreeing, code, counted, listed, summed
from nbguard.watch.comparing.causes import Cause
from nbguard.watch.comparing.comparison import Comparison, Output
from nbguard.watch.comparing.lessons import LESSONS
from nbguard.watch.comparing.state import Name

_COUNTED = {
    "rows": "number of rows",
    "values": "number of values",
    "labels": "number of labels that are not ignored",
    "class weights": "the sum of its rows' class weights",
    "divisor": "a count of its own",
}


def number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"


def warning(rule: str, title: str, cause: str, advice: str | None, **others: Any) -> Finding:
    lesson = LESSONS.get(rule, "")
    return Finding(rule=rule, severity="warning", title=title, cause=cause, advice=advice, lesson=lesson, **others)


class Wording:
    def __init__(self, comparison: Comparison) -> None:
        self.comparison, self.subject = comparison, comparison.subject
        self.shares = comparison.shares[0] if comparison.shares else ()

    @property
    def _split(self) -> str:
        return f"The {sum(self.shares):,} rows are split {summed(self.shares)}."

    @property
    def _joiner(self) -> str:
        is_written = self.comparison.step.loop and not self.comparison.plan.averages
        return "Trainer" if self.subject.trainer is not None else "your loop" if is_written else "the usual `.mean()`"

    def _name(self, module: str) -> str:
        return code(self.subject.layer_name(module))

    def _described(self, module: str) -> str:
        kind = type(self.subject.layer(module)).__name__
        return f"the {kind} {self._name(module)}" if module else code(kind)

    def _at(self, cause: Cause, **facts: Any) -> dict[str, Any]:
        named = {"module": self.subject.layer_name(cause.module), "operation": cause.operation}
        return {"facts": named | facts, "location": self.subject.location(cause.place)}

    def _after_gather(self, what: str) -> str:
        where = "in the Trainer's `compute_loss`" if self.subject.trainer is not None else "after the call"
        return f"Return {what} from `forward`, and compute the loss {where}, where all the rows are together."

    # Rows that depend on other rows

    def statistic(self, cause: Cause, alike: Sequence[str]) -> Finding:
        """`alike` are the modules that, given each GPU's rows by themselves, made this difference go."""
        name, more = self._name(cause.module), len(alike) - 1
        proof = ""
        if alike:
            these = f"it and the {counted(more, 'other')} of its kind" if more else "it"
            proof = f" If one GPU runs {these} on each share separately, that difference disappears."
        if cause.operation == "batch_norm":
            weight = (
                "That costs accuracy where a GPU has few rows, or where the shares are unlike each other, as when one "
                "has the real rows and another the generated ones."
            )
            kind = "BatchNorm" if is_batch_norm(self.subject.layer(cause.module)) else "`batch_norm`"
            return warning(
                "statistic-per-gpu",
                f"{kind} in {name} normalises each GPU's rows by themselves",
                f"{self._split} The results first differ at {self._described(cause.module)}, which takes its mean and "
                f"variance from its own GPU's rows.{proof} Only the first GPU's running averages are kept. {weight}",
                "For one GPU's statistics, train under DistributedDataParallel (`%nbguard ddp`) with "
                "`nn.SyncBatchNorm.convert_sync_batchnorm(model)`; under DataParallel it does not synchronise. Or use "
                "`nn.GroupNorm`, which looks at one row. When fine-tuning, you can keep these layers in `eval()` mode.",
                **self._at(cause, layers=list(map(self.subject.layer_name, alike or [cause.module]))[:50]),
            )
        is_loss = cause.output is not None
        return warning(
            "statistic-per-gpu",
            f"{name} takes a statistic over each GPU's rows, not over the batch",
            f"{self._split} In {self._described(cause.module)}, {code(cause.operation)} runs across the rows"
            f"{self._values(cause)}. "
            + (
                "The loss is not a plain mean or sum of that, so no way of joining the GPUs' losses gives one GPU's."
                if is_loss
                else f"So a row's result depends on which others share its GPU.{proof}"
            ),
            self._after_gather("what is computed for each row")
            if is_loss
            else "If the statistic is meant to be over the batch, compute it outside `forward`, where all the rows are "
            "together. If it is meant to be over one row, give it that `dim`.",
            **self._at(cause),
        )

    def _values(self, cause: Cause) -> str:
        if cause.pieces is None or cause.pieces.numbers is None:
            return ""
        whole, parts = cause.pieces.numbers
        return f", and gives {listed(map(number, parts))} where one GPU gets {number(whole)}"

    def negatives(self, cause: Cause) -> Finding:
        pieces, rows = cause.pieces, sum(self.shares)
        operation = code(cause.operation) if cause.operation else "`forward`"
        if pieces and pieces.is_square:
            shapes = listed(dict.fromkeys(str(list(part.shape)) for part in pieces.parts))
            how = (
                f"compares every row with the others. Its result is {list(pieces.whole.shape)} on one GPU, but "
                f"{shapes} on each of {len(self.shares)}, so each row sees {max(self.shares) - 1:,} other rows "
                f"instead of {rows - 1:,}. A contrastive loss then has fewer negatives, and an easier task."
            )
        else:
            how = "pairs each row with another, and finds that partner, or negative, only on the row's own GPU."
        return warning(
            "negatives-per-gpu",
            f"{self._name(cause.module)} finds its negatives only among the rows on the same GPU",
            f"{self._split} In {self._described(cause.module)}, {operation} {how}",
            self._after_gather("the embeddings"),
            **self._at(cause, other_rows=max(self.shares) - 1, other_rows_on_one_gpu=rows - 1),
        )

    def time_first(self, cause: Cause) -> Finding:
        return warning(
            "rows-read-as-positions",
            f"{self._name(cause.module)} reads the rows of the batch as one sequence",
            f"{self._split} The results first differ at {self._described(cause.module)}, which runs along the rows "
            "as if they were steps in time. So the rows see each other, even on one GPU, and the split changes which.",
            "Make the layer with `batch_first=True`, or transpose what it is given, and train a new model.",
            **self._at(cause),
        )

    def unknown(self, cause: Cause | None) -> Finding:
        comparison = self.comparison
        advice = "Look there for anything that depends on the number of rows, on their order, or on another row."
        if cause is not None:
            operation = f", at its {code(cause.operation)}" if cause.operation else ""
            where = f"The results first differ in {self._described(cause.module)}{operation}."
            return warning(
                "unknown-difference",
                f"several GPUs differ from one in {self._name(cause.module)}, for a reason that nbguard does not know",
                f"{self._split} {where} Neither rounding nor dropout explains that.",
                advice,
                **self._at(cause),
            )
        if comparison.does_loss_differ or not comparison.do_gradients_differ:
            place, module = "in what is computed from the model's outputs", None
            where = "Every module gives the same values, so the difference arises when they are gathered, or later."
        else:
            squares = comparison.gradient_squares(comparison.split)
            largest = max(apart for apart, _ in squares.values())
            wrong = (name for name, (apart, size) in squares.items() if apart > max(1e-6 * size, 1e-6 * largest))
            module = next(iter([*wrong][::-1]), "").rpartition(".")[0]
            place = f"in the backward pass of {self._name(module)}"
            where = (
                f"The outputs and the loss agree. The last module whose gradients differ is {self._described(module)}, "
                "so the cause lies in its backward pass or in that of what follows it."
            )
            advice = "Look there for a hook or a custom `autograd.Function` that clips or normalises a gradient."
        title = f"several GPUs differ from one {place}, for a reason that nbguard does not know"
        return warning("unknown-difference", title, f"{self._split} {where}", advice, facts={"module": module})

    def failure(self) -> Finding:
        running = (lane.running[-1] for lanes in self.comparison.split.calls for lane in lanes if lane.running)
        module = next(map(self.subject.layer_name, running), None)
        return warning(
            "unknown-difference",
            f"the step fails on {self.subject.gpus} GPUs, {f'in {code(module)}' if module else 'outside `forward`'}",
            "nbguard does not know why.",
            "Run your training cell on those GPUs under `%%dryrun`, which shows the whole traceback.",
            facts={"module": module},
        )

    # The loss

    def unequal_means(self, cause: Cause) -> Finding:
        counts, what = cause.counts, _COUNTED[cause.counted]
        divided = listed(map(number, counts))
        by = f"{what}: {divided}" if cause.counted in ("class weights", "divisor") else f"its own {what}: {divided}"
        effect = (
            f"So each part of the loss counts {max(counts) / min(counts):.3g} times as much on one GPU as on another."
            if min(counts)
            else "A GPU that has nothing to average counts as much as the others."
        )
        if cause.pieces and cause.pieces.numbers and any(map(math.isnan, cause.pieces.numbers[1])):
            effect = "A GPU that has nothing to average returns NaN."
        trainer, counting = self.subject.trainer, ""
        if trainer is not None and cause.counted != "rows":
            counting = (
                " Trainer passes `num_items_in_batch`, but this loss does not divide by it."
                if any(keys == ("num_items_in_batch",) for keys in self.comparison.calls[0][0].inputs)
                else " Trainer does not pass `num_items_in_batch` to this model, so that does not even it out."
            )
        operation = f"{code(cause.operation)} in {self._name(cause.module)}" if cause.operation else "The model"
        return warning(
            "mean-of-unequal-means",
            "the loss is a mean of the GPUs' means, which are over unequal counts",
            f"{self._split} {operation} divides each GPU's loss by {by}. Then {self._joiner} gives the GPUs equal "
            f"weight. {effect}{counting}",
            None,
            manual_fix=self._after_gather("the logits")
            + (f" Or use a batch size that is a multiple of {self.subject.gpus}." if cause.counted == "rows" else ""),
            **self._at(cause, counts=list(counts), counted=cause.counted),
        )

    def averaged_sum(self, cause: Cause, *, is_whole_loss: bool) -> Finding:
        gpus, what = len(self.shares), "the loss" if is_whole_loss else "a term of the loss"
        operation = f"{code(cause.operation)} in {self._name(cause.module)}" if cause.operation else "The model"
        effect = "The gradients shrink by as much." if is_whole_loss else "The other terms keep their weight."
        return warning(
            "summed-loss-averaged",
            f"{what} is a sum over the rows, and averaging the GPUs divides it by {gpus}",
            f"{self._split} {operation} sums over its GPU's rows{self._values(cause)}. Then {self._joiner} takes the "
            f"mean of the GPUs' losses, not their sum. {effect}",
            None,
            manual_fix="Join the GPUs' losses with `.sum()`."
            if is_whole_loss and self.subject.trainer is None
            else "Divide that sum by the number of rows inside `forward`, and raise its weight to match.",
            **self._at(cause),
        )

    def multiplied(self, cause: Cause | None) -> Finding:
        gpus = self.subject.gpus if self.subject.trainer is not None else len(self.shares)
        facts = self._at(cause) if cause else {}
        effect = f"The loss and its gradients are {gpus} times one GPU's."
        if self.subject.trainer is None:
            return warning(
                "mean-losses-summed",
                f"each GPU returns a mean, and adding them multiplies the loss by {gpus}",
                f"{self._split} Each GPU already takes the mean{self._values(cause) if cause else ''}. Then "
                f"{self._joiner} adds them up. {effect}",
                None,
                manual_fix="Join the GPUs' losses with `.mean()`.",
                **facts,
            )
        why = (
            f"{self._name('')} accepts `num_items_in_batch` but ignores it, and returns a mean from each GPU."
            if cause
            else "The loss is computed once, from the outputs of all the GPUs."
        )
        return warning(
            "trainer-multiplies-loss",
            f"Trainer multiplies the loss by {gpus}, the number of GPUs",
            f"{why} Trainer takes that for one GPU's share of the loss, and multiplies it. {effect}",
            None,
            manual_fix=f"Divide the loss by {gpus}, or set `trainer.model_accepts_loss_kwargs = False`.",
            **facts,
        )

    def rounded_count(self) -> Finding:
        return warning(
            "mean-of-unequal-means",
            "Trainer rounds down the number of labels that each GPU divides by",
            f"With `average_tokens_across_devices=False`, Trainer gives each GPU `num_items_in_batch // "
            f"{self.subject.gpus}`. The remainder is lost, so the loss is a little too large.",
            None,
            manual_fix="Set `average_tokens_across_devices=True`.",
        )

    # The cut and the gather

    def wrong_dimension(self, name: str, shape: Sequence[int], dim: int, *, agrees: bool) -> Finding:
        cut, proof = 1 - dim, f" Cut on dimension {dim}, the GPUs' outputs are those of one GPU." * agrees
        return warning(
            "sequence-split-in-time" if dim else "batch-on-another-dimension",
            f"DataParallel cuts the batch on dimension {cut}, but its rows are on dimension {dim}",
            f"{code(name)} is {list(shape)}. Cutting dimension {cut} gives each GPU a part of every row, such as some "
            f"steps of each sequence, in place of some whole rows.{proof}",
            None,
            manual_fix=f"Pass {code(name)} with its rows on dimension {cut}, and transpose it inside `forward`. Or, if "
            f"every input and output has its rows on dimension {dim}, use `nn.DataParallel(model, dim={dim})`.",
            facts={"argument": name, "shape": list(shape), "batch_dimension": dim},
        )

    def shared_argument(self, name: str, shape: Sequence[int], rows: int) -> Finding:
        return warning(
            "shared-argument-is-split",
            f"DataParallel cuts {code(name)}, which has no row for each row of the batch",
            f"The batch has {counted(rows, 'row')}, and {code(name)} is {list(shape)}. It is cut like the other "
            "arguments all the same, so each GPU gets only a part of it.",
            "If every GPU needs all of it, keep it in the model with `register_buffer`.",
            facts={"argument": name, "shape": list(shape)},
        )

    def wrong_gather(self, output: Output, dim: int) -> Finding:
        name, [rows] = output_name(output.keys), output.pieces.row_dims or ()
        return warning(
            "time-first-output",
            f"{code(name)} has its rows on dimension {rows}, but DataParallel joins dimension {dim}",
            f"Each GPU computes the right values. But {code(name)} is {list(output.pieces.whole.shape)} on one GPU, "
            f"and its pieces of {list(output.pieces.parts[0].shape)} are stacked along dimension {dim}.",
            f"Return it with `.transpose({dim}, {rows})`, and undo that after the call.",
            facts={"output": name, "batch_dimension": rows},
        )

    def other_order(self, output: Output) -> Finding:
        name = output_name(output.keys)
        return warning(
            "rows-in-another-order",
            f"{code(name)} comes back with its rows in another order",
            f"{self._split} Each GPU computes the right values, but `forward` sorts, reverses or flattens its own "
            f"share of them. DataParallel joins the shares end to end, so the rows of {code(name)} are not where one "
            "GPU puts them.",
            "Return it with the batch on dimension 0 and in the batch's order, and rearrange it after the call.",
            facts={"output": name},
        )

    def lost_autocast(self) -> Finding:
        return warning(
            "autocast-lost-in-replicas",
            "mixed precision is float16, not bfloat16, inside the DataParallel replicas",
            "`autocast` asks for `bfloat16`, and one GPU uses it. DataParallel runs each replica in a new thread, "
            "where autocast falls back to `float16`, which overflows sooner. The rest of this comparison used "
            "`bfloat16` on both sides.",
            'Put the body of `forward` inside `with torch.autocast("cuda", dtype=torch.bfloat16):`.',
            facts={"asked_for": "bfloat16", "in_replicas": "float16"},
        )

    # State

    def attribute(self, name: Name) -> str:
        return f"{self.subject.layer_name(name[0]) if name[0] else 'self'}.{name[1]}"

    def lost_state(self, names: Sequence[Name], consequence: str) -> Finding:
        spelled, kept = list(map(self.attribute, names)), self.comparison.split.state
        first_only = [self.attribute(name) for name in names if name in kept]
        lost = [name for name in spelled if name not in first_only]
        sentences = ["DataParallel runs `forward` on a copy of the model on each GPU, and throws the copies away."]
        if lost:
            sentences.append(
                f"On one GPU a step sets {listed(map(code, lost))}; on several, the original never gets that."
            )
        if first_only:
            verb = agreeing(len(first_only), "is", "are")
            sentences.append(
                f"{listed(map(code, first_only))} {verb} changed in place, and only the first GPU's change, from "
                f"{self.shares[0]:,} of the {sum(self.shares):,} rows, is kept."
            )
        return warning(
            "state-set-on-replica",
            f"what `forward` stores in {listed(map(code, spelled), most=2)} is lost with DataParallel's replicas",
            " ".join([*sentences, consequence]).strip(),
            "Return the value from `forward`, where it is gathered like any other output, and use or store it after "
            "the call. Count steps, and clip or renormalise weights, in the loop.",
            facts={"module": self.subject.layer_name(names[0][0]), "attributes": spelled[:50]},
        )


def output_name(keys: Keys) -> str:
    return spelt(keys, "output")
