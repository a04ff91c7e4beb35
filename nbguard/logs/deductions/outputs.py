"""The replicas' outputs are of a kind that DataParallel cannot join, or joins wrongly."""

from nbguard.logs.deduction import Cause, Deduction, Fix, message
from nbguard.logs.log import Sighting


@message(r"Expected all input tensors to have the same number of dimensions")
def outputs_differ_in_dimensions(seen: Sighting) -> Deduction:
    fix = Fix("Squeeze only the dimension that is meant", "return scores.squeeze(-1)  # not squeeze()")
    return Deduction(
        title="one replica's output has lost a dimension",
        known="DataParallel joins the replicas' outputs, and they do not have the same number of dimensions.",
        causes=[
            Cause("squeeze-on-one-row", "A bare `squeeze()` also removes the batch where a replica has one row.", fix)
        ],
        unknown="which output this is",
    )


@message(r"All dicts must have the same number of keys")
def outputs_differ_in_keys(seen: Sighting) -> Deduction:
    fix = Fix("Return every key on every replica", 'losses["extra"] = extra if has_targets else logits.sum() * 0')
    return Deduction(
        title="the replicas return different keys",
        known="DataParallel joins dictionaries key by key, and the replicas' dictionaries differ.",
        causes=[Cause("keys-differ-between-replicas", "`forward` adds a key only when its own rows call for it.", fix)],
        unknown="which key is missing",
    )


@message(
    r"TypeError: '(\w{1,80})' object is not iterable",
    r"TypeError: zip argument #\d{1,3} must support iteration()",
    r"<map object at 0x()",
)
def output_is_no_tensor(seen: Sighting) -> Deduction | None:
    is_joined_text = seen.match[0].startswith("<map") and seen.find(r"Error: [^<]{0,80}<map object")
    if not (is_joined_text or seen.find(r"gather_map")):
        return None
    kind = f"a `{seen[1]}`" if seen[1] else "something that is not a tensor"
    fix = Fix(
        "Return only tensors from forward", "return logits, loss  # make numbers, text and objects after the call"
    )
    return Deduction(
        title="an output is not a tensor, and cannot be gathered",
        known=f"DataParallel joins only tensors, and tuples, lists and dictionaries of them. It was given {kind}.",
        causes=[
            Cause("output-is-not-a-tensor", "`forward` returns a number, a string or an object among its outputs.", fix)
        ],
        unknown="which output this is",
    )


@message(r"input_lengths must be of size batch_size")
def ctc_scores_misfit(seen: Sighting) -> Deduction:
    joined = Cause(
        "time-first-output",
        "`forward` returns time-first scores, and DataParallel joined them along time.",
        Fix("Transpose after the call, not in forward", "log_probs = model(inputs).transpose(0, 1)"),
        clue="DataParallel",
    )
    return Deduction(
        title="CTC's scores do not have the batch in dimension 1",
        known="`ctc_loss` takes scores of (time, batch, class), and one length for each row of the batch.",
        causes=[Cause(None, "The scores have the batch first."), joined],
        unknown="the shape of the scores",
    )
