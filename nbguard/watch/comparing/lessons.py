"""The lessons of the findings that only `compare` gives. One that a rule gives too has that rule's lesson."""

LESSONS = {
    "gpus-agree": """\
DataParallel gives the same result as one GPU when each row's output depends on that row alone.

It cuts the batch along dimension 0, runs a copy of the model on each piece, joins the outputs and adds up the
gradients. That changes nothing for linear, convolutional, recurrent and attention layers, or for LayerNorm and
GroupNorm. It does change whatever looks across the rows: BatchNorm, a contrastive loss inside `forward`, or a mean
that each GPU takes by itself.""",
    "statistic-per-gpu": """\
A statistic over the batch becomes, under DataParallel, a statistic over each GPU's share of it.

In training, BatchNorm normalises each channel by its mean and variance over the rows that it is given. With 32 rows on
four GPUs, each copy sees 8, so its estimates are noisier, and a row's output depends on which GPU it went to. Only the
first GPU's running averages are kept. The same holds for any `x.mean(0)` in `forward`, and for a loss such as Dice
that is a ratio of sums over the batch.

With 16 or more shuffled rows on each GPU, BatchNorm usually trains as well as on one. With 2 to 8, as in segmentation,
or with a batch that is sorted by kind, it often does not. `SyncBatchNorm` takes its statistics over all the GPUs, but
works only under DistributedDataParallel. GroupNorm and LayerNorm never look at another row.""",
    "negatives-per-gpu": """\
A contrastive loss inside `forward` finds its negatives only among the rows of one GPU.

Such a loss asks each row to pick its partner out of the batch, and learns more from a larger one. Under DataParallel,
`forward` sees a share: 64 rows on two GPUs are two tasks of 1 in 32, not one of 1 in 64. The loss is lower because the
task is easier, not because the model is better.

Return the embeddings, which are gathered, and compare them after the call:

    queries, documents = model(batch)
    scores = queries @ documents.T / temperature
    loss = F.cross_entropy(scores, torch.arange(len(scores), device=scores.device))""",
    "mean-of-unequal-means": """\
Each GPU averages its own part of the loss, and the mean of those means is not the mean over the batch.

If one GPU has 10 labelled tokens and the other 90, each token on the first counts nine times as much. The same happens
when the rows do not divide evenly, and with class weights, where cross-entropy divides by the sum of its rows' weights.
The loss may look almost the same while the gradients point elsewhere.

Weight each GPU's mean by what it was divided by, or compute the loss after the outputs are gathered. Trainer counts
the labels of the whole step and passes that number as `num_items_in_batch`, but only a model that divides by it, as
causal language models do, is helped.""",
    "summed-loss-averaged": """\
The model sums its loss over the rows, and the GPUs' sums are then averaged.

DataParallel returns one loss for each GPU, and `.mean()` is the usual way to join them. That is right for means. For
sums it divides the loss, and its gradients, by the number of GPUs. If only one term is a sum, as the KL term of a VAE
often is, the balance between the terms changes, which no optimizer makes up for.

Join sums with `.sum()`, or divide each sum by its number of rows inside `forward`.""",
    "mean-losses-summed": """\
Each GPU returns a mean, and the means are then added up.

The loss and its gradients are too large by the number of GPUs. SGD takes larger steps, gradient clipping bites sooner,
and the logged loss cannot be compared with one GPU's. Join means with `.mean()`.""",
    "rows-in-another-order": """\
DataParallel puts the first GPU's output ahead of the second's, whatever order `forward` gave its rows.

That is one GPU's order only if `forward` keeps the rows in the order of the batch. If it flattens time × batch with
time first, or sorts the rows by length and does not sort them back, each GPU does so to its own share. The joined
output has the right shape and the right values, but they no longer line up with the labels.

Return the output batch-first and in the batch's order, and flatten or sort it after the call.""",
    "second-gpu-speed": """\
A second GPU pays only if a share of the batch takes longer than DataParallel's own work.

For every batch, DataParallel copies the weights to each GPU, starts a thread for each, gathers the outputs on the first
and adds up the gradients there. The threads share one Python interpreter. So a small model, a small batch or large
outputs can make two GPUs slower than one. DistributedDataParallel gives each GPU a process and a copy that lasts, and
exchanges only the gradients.""",
}
