"""Memory counters, and running out."""

import gc

import pytest
import torch
from torch import nn

from nbguard import virtual

MIB = 1 << 20


def mebibytes(count, device="cuda"):
    return torch.ones(count * MIB, dtype=torch.uint8, device=device)


def meter(device=0):
    """A function that gives the bytes allocated since now."""
    gc.collect()
    before = torch.cuda.memory_allocated(device)
    return lambda: torch.cuda.memory_allocated(device) - before


def test_a_storage_counts_once_on_its_device_while_it_lives(two_gpus):
    first, second = meter(0), meter(1)
    whole = mebibytes(1, "cuda:1")
    view = whole[:10]
    del whole
    assert (first(), second()) == (0, MIB)
    del view
    assert second() == 0
    tiny = torch.ones(1, device="cuda")
    assert first() == 512
    tiny.resize_(1024)
    assert first() == 4096


def test_peaks_and_the_cache_outlast_tensors(cuda):
    torch.cuda.init()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    allocated, reserved = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
    mebibytes(32)
    assert torch.cuda.max_memory_allocated() - allocated == 32 * MIB == torch.cuda.memory_reserved() - reserved
    free, total = torch.cuda.mem_get_info()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    assert (torch.cuda.max_memory_allocated(), torch.cuda.memory_reserved()) == (allocated, reserved)
    assert free < torch.cuda.mem_get_info()[0] <= total
    assert torch.cuda.memory_stats()["allocated_bytes.all.freed"] >= 32 * MIB
    assert "Allocated memory" in torch.cuda.memory_summary()


def test_gradients_and_optimizer_state_count(cuda):
    used = meter()
    weight = nn.Parameter(torch.ones(MIB // 4, device="cuda"))
    optimizer = torch.optim.Adam([weight])
    weight.square().sum().backward()
    assert used() == 2 * MIB
    optimizer.step()
    assert used() == 4 * MIB
    optimizer.zero_grad()
    assert used() == 3 * MIB


def test_a_graph_holds_activations_that_python_never_saw(cuda):
    scores = torch.ones(512, 512, device="cuda", requires_grad=True)
    targets = torch.zeros(512, dtype=torch.long, device="cuda")
    used = meter()
    loss = nn.functional.cross_entropy(scores, targets)  # saves log_softmax(scores)
    assert MIB <= used() < 1.1 * MIB
    loss = loss.detach()
    assert used() == 512


def test_an_absurd_request_is_out_of_memory(cuda):
    with pytest.raises(torch.OutOfMemoryError, match=r"CUDA out of memory. Tried to allocate"):
        torch.empty(1 << 50, dtype=torch.uint8, device="cuda")


def test_running_out_is_recoverable(no_real_gpus):
    virtual.enable(2, memory="10MiB")
    held = mebibytes(6)
    wording = r"Tried to allocate 6.00 MiB. GPU 0 has a total capacity of 10.00 MiB of which 4.00 MiB is free"
    for too_much in (lambda: mebibytes(6), held.clone, lambda: mebibytes(6, "cpu").cuda()):
        with pytest.raises(torch.OutOfMemoryError, match=wording):
            too_much()
        assert torch.cuda.memory_allocated() == 6 * MIB
    assert torch.cuda.memory_stats()["num_ooms"] == 3
    assert mebibytes(4).is_cuda and mebibytes(10, "cuda:1").is_cuda


def test_backward_can_run_out(no_real_gpus):
    virtual.enable(1, memory="6MiB")
    table = nn.Embedding(1024, 1024).cuda()
    with pytest.raises(torch.OutOfMemoryError):
        table(torch.tensor([0], device="cuda")).sum().backward()


def test_a_huge_result_is_refused_without_being_computed(no_real_gpus):
    resource = pytest.importorskip("resource")
    virtual.enable(1, memory="100MB")
    column = torch.ones(25_000, 1, device="cuda")
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for huge in (lambda: column @ column.T, lambda: column - column.T, lambda: column.new_ones(25_000, 25_000)):
        with pytest.raises(torch.OutOfMemoryError, match=r"Tried to allocate 2.33 GiB"):
            huge()
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 1.5 * before


def test_the_process_can_be_given_a_share(no_real_gpus):
    virtual.enable(1, memory="10MiB")
    torch.cuda.set_per_process_memory_fraction(0.5)
    with pytest.raises(torch.OutOfMemoryError, match=r"5.00 MiB allowed"):
        mebibytes(6)
