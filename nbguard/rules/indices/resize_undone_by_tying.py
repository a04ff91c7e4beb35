"""An embedding table was resized for new tokens, and tying it to another model's brought the old size back.

Tying makes two models share one table by dropping one of the two. When an encoder that was resized is tied to a
decoder freshly loaded from the original checkpoint, the table that survives can be the decoder's, which never had the
new rows. The encoder's config still gives the new size, so everything looks right.

Resizing the encoder again is not enough, as the decoder's output layer is still too narrow for the new tokens. Resize
both models, best before tying them.
"""

from nbguard.report import Finding
from nbguard.report.wording import code, counted
from nbguard.rules.indices._new_tokens import NewTokens
from nbguard.scene.scene import Scene


def check(scene: Scene) -> Finding | None:
    found = scene.shared(NewTokens.find)
    giver = found.tied_to if found else None
    if found is None or giver is None:
        return None
    resized = next(model for model in found.sharers if found.was_resized(model))
    role = "the decoder " if getattr(giver.config, "is_decoder", False) or giver.get_output_embeddings() else ""
    return found.finding(
        "tying brought back the old embedding table after it was resized",
        f"{code(found.name(resized))} was resized to the tokenizer's {found.needed:,} tokens, but is tied to "
        f"{role}{code(found.name(giver))}, which was not. "
        f"Both now use that model's table of {counted(found.size, 'row')}.",
    )
