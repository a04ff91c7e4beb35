"""What CUDA refuses although the CPU's kernels would run it."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_sequence

from nbguard import virtual

EVAL_MODE = "cudnn RNN backward can only be called in training mode"
LAYERS = pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])


def backward_after_step(kind, **options):
    weight = nn.Parameter(torch.ones(2, device="cuda"))
    weight.grad = torch.ones_like(weight)
    loss = (weight * weight).sum()
    kind([weight], lr=0.1, **options).step()
    loss.backward()


@pytest.mark.parametrize("options", [{}, {"foreach": True}, {"foreach": False}], ids=str)
@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.AdamW, torch.optim.RMSprop])
def test_a_backward_pass_needs_the_weights_as_they_were(cuda, kind, options):
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        backward_after_step(kind, **options)


@pytest.mark.parametrize(("method", "operands"), [("apply_", 1), ("map_", 2), ("map2_", 3)])
def test_python_is_applied_only_to_the_cpus_elements(cuda, method, operands):
    def add_up(device):
        return getattr(torch.Tensor, method)(*torch.ones(operands, 1, device=device), lambda *each: 1 + sum(each))

    assert add_up("cpu").item() == 1 + operands
    with pytest.raises(TypeError, match=f"^{method} is only implemented on CPU tensors"):
        add_up("cuda")


@pytest.mark.parametrize(
    ("compute", "dtype", "words"),
    [
        (lambda x: x[0, 0] @ x[0, 0], torch.int64, "addmm_cuda.*'Long'"),
        (lambda x: torch.einsum("abij,abjk->abik", x, x), torch.int32, "baddbmm_cuda.*'Int'"),
        (lambda x: x[0, 0] @ x[0, 0, 0], torch.int64, "addmv_impl_cuda.*'Long'"),
        (lambda x: x[0, 0, 0] @ x[0, 0, 0], torch.int64, "dot.*'Long'"),
        (lambda x: F.interpolate(x, 2, mode="bilinear"), torch.uint8, "upsample_bilinear2d_out_frame.*'Byte'"),
        (lambda x: F.interpolate(x, 2, mode="bicubic", antialias=True), torch.uint8, "upsample_.*'Byte'"),
        (lambda x: F.max_pool2d(x, 2), torch.int64, "max_pool2d_with_indices_out_cuda_frame.*'Long'"),
        (lambda x: F.avg_pool2d(x, 2), torch.int64, "avg_pool2d_out_cuda_frame.*'Long'"),
    ],
)
def test_products_pooling_and_smooth_resizing_take_integers_only_on_the_cpu(cuda, compute, dtype, words):
    images = torch.ones(2, 1, 4, 4, dtype=dtype)
    assert torch.equal(compute(images).float(), compute(images.cuda().float()).cpu().round())
    with pytest.raises(RuntimeError, match=words):
        compute(images.cuda())


def test_integers_pass_where_no_kernel_would_compute_with_them(cuda):
    images = torch.ones(2, 1, 4, 4, dtype=torch.uint8, device="cuda")
    assert torch.equal(F.interpolate(images, 4, mode="bilinear"), images)
    assert F.interpolate(images, 2, mode="nearest").sum() == 8
    assert (images[0, 0, :0] @ images[0, 0]).shape == (0, 4)


def test_a_fused_optimizer_does_not_count_its_writes(cuda):
    backward_after_step(torch.optim.Adam, fused=True)


def test_foreach_counts_only_what_it_writes(cuda):
    written, read = torch.ones(2, device="cuda"), torch.ones(2, device="cuda")
    torch._foreach_add_([written], [read])
    torch._foreach_add([read], 1)
    assert (written._version, read._version) == (1, 0)
    with torch.inference_mode():
        torch._foreach_add_([torch.ones(2, device="cuda")], 1)


@LAYERS
@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("part", [0, 1], ids=["outputs", "state"])
def test_an_rnn_has_no_backward_pass_in_eval_mode(cuda, kind, is_packed, part):
    layer, rows = kind(2, 3).cuda().eval(), torch.ones(4, 5, 2, device="cuda")

    def loss():
        result = layer(pack_sequence(list(rows)) if is_packed else rows)[part]
        return result[0].sum()

    refused = loss()
    layer.train()  # too late
    with pytest.raises(RuntimeError, match=EVAL_MODE):
        refused.backward()
    allowed = loss()
    layer.eval()
    allowed.backward()
    with torch.backends.cudnn.flags(enabled=False):
        allowed = loss()
    allowed.backward()


def test_eval_mode_is_fine_where_no_gradient_passes_through_cudnn(cuda):
    rows, head = torch.ones(4, 2, device="cuda"), nn.Linear(3, 1).cuda()
    head(nn.GRU(2, 3).cuda().eval().requires_grad_(False)(rows)[0]).sum().backward()
    nn.GRUCell(2, 3).cuda().eval()(rows).sum().backward()
    nn.GRU(2, 3).eval()(rows.cpu())[0].sum().backward()
    outputs = nn.GRU(2, 3).cuda().eval()(rows)[0]
    assert torch.autograd.grad(head(outputs).sum(), outputs)[0].shape == (4, 3)


@LAYERS
@pytest.mark.parametrize("view", ["transposed", "sliced", "expanded"])
def test_the_state_of_an_rnn_must_be_contiguous(cuda, kind, view):
    layer, rows = kind(2, 3, num_layers=2).cuda(), torch.ones(4, 5, 2, device="cuda")
    state = {
        "transposed": rows.new_zeros(5, 2, 3).transpose(0, 1),
        "sliced": rows.new_zeros(2, 6, 3)[:, :5],
        "expanded": rows.new_zeros(2, 1, 3).expand(2, 5, 3),
    }[view]

    def run(hidden):
        return layer(rows, (hidden, hidden) if kind is nn.LSTM else hidden)

    with pytest.raises(RuntimeError, match="rnn: hx is not contiguous"), torch.no_grad():
        run(state)
    if kind is nn.LSTM:
        with pytest.raises(RuntimeError, match="rnn: cx is not contiguous"):
            layer(rows, (state.contiguous(), state))
    run(state.contiguous())
    with torch.backends.cudnn.flags(enabled=False):
        run(state)


def test_a_graph_forgets_cudnn_with_its_gpu(no_real_gpus):
    with virtual.virtual_gpus(1):
        layer = nn.GRU(2, 3).cuda().eval()
        loss = layer(torch.ones(4, 2, device="cuda"))[0].sum()
    loss.backward()
    assert layer.weight_ih_l0.grad is not None
