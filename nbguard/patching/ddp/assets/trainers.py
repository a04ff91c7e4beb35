"""Set up a transformers or Lightning Trainer for the ranks."""

import functools
import os
import types
from unittest import mock

import torch
import torch.distributed as dist

from .batch_shares import average, on_shares, shares
from .exchange import each_leaf, from_all, from_rank, rows_in, tensors_in
from .run_state import DEVICE, RANK, WORLD_SIZE, run


def share_batches(trainer, gpus):
    """Give a Trainer the batches that it had on so many GPUs, and cut each among the ranks without repeating a row."""
    args, accelerator = trainer.args, trainer.accelerator
    rows, last = args.per_device_train_batch_size * gpus, types.SimpleNamespace(rows=None)
    passes = args.gradient_accumulation_steps
    joined = next((count for count in range(1, passes + 1) if not passes % count and rows * count >= WORLD_SIZE), None)
    if joined is None:
        raise ValueError(f"A step has {rows * passes} row(s), too few for {WORLD_SIZE} ranks. Use a larger batch.")
    rows, args.gradient_accumulation_steps = rows * joined, passes // joined  # so that every rank has a row
    accelerator.gradient_accumulation_steps = max(accelerator.gradient_accumulation_steps // joined, 1)
    library = type(trainer).compute_loss.__module__.partition(".")[0]
    is_outside = getattr(trainer, "compute_loss_func", None) or trainer.label_smoother
    has_own_loss = library != "trl" and (library != "transformers" or bool(is_outside))
    if has_own_loss:
        args.per_device_eval_batch_size *= gpus
        loss_of_whole_batch(trainer, adds_up=gpus > 1 or counts_tokens(trainer))
    elif gpus == 1:
        args.average_tokens_across_devices = counts_tokens(trainer)
        if not counts_tokens(trainer):
            weigh_shares(trainer)

    def own_rows(sampler):
        for batch in sampler.batch_sampler:
            is_cut = len(batch) >= WORLD_SIZE and not has_own_loss
            own = shares(torch.tensor(batch))[RANK].tolist() if is_cut else batch
            last.rows = len(own) if is_cut or has_own_loss or RANK == 0 else 0  # those that count
            yield own

    def with_shares(get_loader, rows):
        def get(*args, **kwargs):
            loader = get_loader(*args, **kwargs)
            sampler = loader.batch_sampler  # Accelerate's, which fills the last batch with rows of the first
            sampler.batch_sampler.batch_size = sampler.batch_size = rows
            sampler.__class__ = type("Shares", (type(sampler),), {"__iter__": own_rows})
            sampler.split_batches = True
            return loader

        return get

    def gather(data, use_gather_object=False):
        is_last = accelerator.gradient_state.end_of_dataloader and not trainer.model.training
        rows = slice(last.rows if is_last else None)
        if use_gather_object or not tensors_in(data):
            own = list(data)[rows]
            return own if has_own_loss else [row for rank in range(WORLD_SIZE) for row in from_rank(rank, own)]
        own = each_leaf(lambda leaf: torch.atleast_1d(leaf)[rows], data)
        return own if has_own_loss else each_leaf(lambda leaf: torch.cat(from_all(leaf)), own)

    trainer.save_model = functools.partial(save_and_wait, trainer, trainer.save_model)
    run.models.add(trainer.model)
    step = trainer.training_step  # whose loss, where it is not logged, would reach `train_loss` from one share alone
    trainer.training_step = functools.wraps(step)(lambda *args, **kwargs: average(step(*args, **kwargs)))
    eval_rows = args.per_device_eval_batch_size * (1 if has_own_loss else WORLD_SIZE)
    trainer.get_train_dataloader = with_shares(trainer.get_train_dataloader, rows)
    trainer.get_eval_dataloader = with_shares(trainer.get_eval_dataloader, eval_rows)
    trainer.get_test_dataloader = with_shares(trainer.get_test_dataloader, eval_rows)
    trainer.gather_function = accelerator.gather_for_metrics = gather
    if args.eval_use_gather_object:
        trainer.gather_function = functools.partial(gather, use_gather_object=True)
    return trainer


def save_and_wait(trainer, save_model, *args, **kwargs):
    """Older Trainers look for their best checkpoint while rank 0 is still saving it, and then disagree."""
    save_model(*args, **kwargs)
    if trainer.is_in_train and kwargs.get("_internal_call"):
        dist.barrier()


def counts_tokens(trainer):
    """Whether the model divides its loss by the Trainer's count of labels. Others take that count, and ignore it."""
    kinds = ("CausalLM", "LMHead", "ConditionalGeneration", "Seq2Seq")
    names = [type(module).__name__ for module in trainer.model.modules()]
    return trainer.model_accepts_loss_kwargs and any(kind in name for kind in kinds for name in names)


def weigh_shares(trainer):
    """One GPU took the mean over the whole batch, so each share counts by its labels, or else by its rows."""
    compute_loss = trainer.compute_loss

    @functools.wraps(compute_loss)
    def weighed(model, inputs, *args, **kwargs):
        if not model.training:
            return compute_loss(model, inputs, *args, **kwargs)
        labels = inputs.get("labels")
        count = int(labels.ne(-100).sum()) if torch.is_tensor(labels) else rows_in(inputs)
        total = torch.stack(from_all(torch.tensor(count, device=DEVICE))).sum().item()
        loss = compute_loss(model, inputs, *args, **kwargs)
        return loss * (count * WORLD_SIZE / total) if count else loss.nan_to_num()

    trainer.compute_loss = weighed


def loss_of_whole_batch(trainer, adds_up):
    """A loss that is worked out from the model's outputs sees those of the whole batch, as under DataParallel."""
    compute_loss, trainer.args.average_tokens_across_devices = trainer.compute_loss, False

    def split(forward, *args, **kwargs):
        join = torch.sum if adds_up and kwargs.get("num_items_in_batch") is not None else torch.mean
        return on_shares(forward, (args, kwargs), join_scalars=join)

    @functools.wraps(compute_loss)
    def of_whole_batch(model, *args, **kwargs):
        with mock.patch.object(model, "forward", functools.partial(split, model.forward)):
            return compute_loss(model, *args, **kwargs)

    trainer.compute_loss = of_whole_batch


def lightning_options():
    """A Lightning Trainer's devices. `DistributedLoader` takes the place of its sampler, which repeats rows."""
    on_this_machine = int(os.environ["LOCAL_WORLD_SIZE"])
    return {
        "strategy": "ddp_find_unused_parameters_true",
        "devices": on_this_machine,
        "num_nodes": WORLD_SIZE // on_this_machine,
        "use_distributed_sampler": False,
    }
