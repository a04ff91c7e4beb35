"""A language model is given text, but nothing to predict.

A model computes a loss only when it gets `labels`. For a language model these are its own `input_ids`, which it shifts
by one position itself, or the tokens that were masked. Tokenising makes no labels, and neither does Trainer's default
collator.

    Trainer(..., data_collator=DataCollatorForLanguageModeling(tokenizer, mlm=False))

Use `mlm=True` for a masked model such as BERT.
"""

from functools import partial

from nbguard.patching.collators import change_collators, name_at, wrap_collators
from nbguard.patching.errors import CannotPatch, attempts
from nbguard.patching.next_cell import NextCell
from nbguard.patching.trainers import starting_again
from nbguard.report import Finding, Patch
from nbguard.report.wording import code
from nbguard.rules.trainer._candidates import candidates
from nbguard.rules.trainer._columns import NO_LOSS, Columns
from nbguard.rules.trainer._dropped import LostColumns
from nbguard.scene.collating import Collation
from nbguard.scene.pretrained import writes_text
from nbguard.scene.scene import Scene

_COPY_INPUTS = """
batch = collate(rows)
batch["labels"] = batch["input_ids"].clone()
if "attention_mask" in batch:
    batch["labels"][batch["attention_mask"] == 0] = -100
return batch
"""


def check(scene: Scene) -> Finding | None:
    columns = scene.shared(Columns.of) if scene.says(NO_LOSS) else None
    collation = scene.shared(Collation.of) if columns else None
    if columns is None or collation is None or "labels" in columns.first_row or "input_ids" not in columns.first_row:
        return None
    kind = type(columns.model).__name__
    is_masked = kind.endswith("MaskedLM")
    if not (is_masked or writes_text(scene)) or scene.shared(LostColumns.of) or candidates(columns):
        return None
    patches = attempts(partial(_mask_tokens if is_masked else _copy_inputs, collation))
    advice = f"Pass `data_collator=DataCollatorForLanguageModeling(tokenizer, mlm={is_masked})`."
    return Finding(
        title="the language model got no `labels`",
        cause=(
            f"{code(kind)} returns a loss only when given `labels`. {code(columns.name)} has none, and the collator, "
            f"{code(collation.collator_name)}, does not make them from `input_ids`."
        ),
        facts={"columns": columns.stored[:10], "collator": collation.collator_name},
        patches=patches,
        advice=None if patches else advice,
        figure=columns.figure(["labels"]),
    )


def _copy_inputs(collation: Collation) -> Patch:
    cell = NextCell(collation.scene)
    wrap_collators(cell, collation, "with_labels", "Predict each real token from those before it.", _COPY_INPUTS)
    effect = f"Padding is left out of the loss. {starting_again(cell)}"
    return cell.patch("Use the inputs as labels", safety="safe", effect=effect, checked="a sample makes a batch")


def _mask_tokens(collation: Collation) -> Patch:
    cell, tokenizer = NextCell(collation.scene), collation.tokenizer
    if tokenizer is None or tokenizer.mask_token is None:
        raise CannotPatch("there is no mask token")
    name = cell.imported("transformers", "DataCollatorForLanguageModeling")
    if collation.attempt(cell.helper(name)(tokenizer)) is None:
        raise CannotPatch("this collator cannot take the rows")
    change_collators(cell, collation, lambda _, site: f"{name}({name_at(cell.scene, tokenizer, site)})")
    effect = f"15% of the tokens are chosen for the model to predict. {starting_again(cell)}"
    return cell.patch("Mask tokens in the collator", safety="safe", effect=effect, checked="a sample makes a batch")
