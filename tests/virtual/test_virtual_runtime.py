"""torch.cuda itself: properties, streams, events, random generators and autocast."""

import copy
import time

import pytest
import torch
import torch.nn.functional as F
from torch import nn


def test_devices_describe_themselves(two_gpus):
    properties = torch.cuda.get_device_properties(1)
    assert torch.cuda.is_available() and torch.accelerator.device_count() == torch.cuda.device_count() >= 2
    assert torch.accelerator.current_accelerator().type == "cuda"
    assert torch.cuda.get_device_name(1) == properties.name
    assert torch.cuda.get_device_capability(1) == (properties.major, properties.minor)
    assert min(properties.total_memory, properties.memory_clock_rate, properties.memory_bus_width) > 0


def test_streams_become_current_and_step_back(two_gpus):
    side = torch.cuda.Stream(device=1)
    side.wait_stream(torch.cuda.current_stream())
    for context in (side, torch.cuda.stream(side)):
        with context:
            made = torch.ones(1, device="cuda")
            made.record_stream(side)
            assert (torch.cuda.current_stream(), made.get_device()) == (side, 1)
        assert torch.cuda.current_device() == 0
        assert torch.cuda.current_stream(1) == torch.cuda.default_stream(1) != side
    side.synchronize()
    assert side.query()


def test_events_time_what_lies_between(cuda):
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    with pytest.raises((RuntimeError, ValueError), match="must be recorded"):
        start.elapsed_time(end)
    start.record()
    start.synchronize()
    time.sleep(0.02)
    end.record()
    end.synchronize()
    assert 15 < start.elapsed_time(end) < 10_000


DRAWS = [
    lambda device: torch.rand(8, device=device),
    lambda device: torch.randint(5, 1000, (8,), device=device),
    lambda device: torch.randperm(50, device=device),
    lambda device: torch.randn_like(torch.ones(8, device=device)),
    lambda device: torch.normal(torch.zeros(8, device=device), 1.0),
    lambda device: F.dropout(torch.ones(64, device=device)),
    lambda device: torch.multinomial(torch.ones(50, device=device), 8),
    lambda device: F.scaled_dot_product_attention(*[torch.eye(8, device=device)[None]] * 3, dropout_p=0.5),
]


def test_each_device_draws_from_its_own_generator(two_gpus):
    for draw in DRAWS:
        torch.manual_seed(1)
        untouched = torch.get_rng_state(), torch.cuda.get_rng_state(1)
        first = draw(0)
        assert all(map(torch.equal, untouched, (torch.get_rng_state(), torch.cuda.get_rng_state(1))))
        assert not torch.equal(first, draw(0))
        torch.cuda.manual_seed(1)
        assert torch.equal(first, draw(0))


def test_fork_rng_hides_a_probe(two_gpus):
    dropout = nn.Dropout().cuda()
    with torch.random.fork_rng(devices=[0, 1]), torch.no_grad():
        probed = dropout(torch.ones(64, device="cuda"))
    assert torch.equal(probed, dropout(torch.ones(64, device="cuda")))


def test_generators_belong_to_a_device(cuda):
    generator = torch.Generator("cuda").manual_seed(3)
    twin = copy.deepcopy(generator)
    assert generator.device.type == "cuda" and isinstance(generator, torch.Generator)
    assert isinstance(torch.default_generator, torch.Generator) and torch.Generator().device.type == "cpu"
    assert torch.equal(*(torch.rand(4, device="cuda", generator=each) for each in (generator, twin)))
    with pytest.raises(RuntimeError, match="Expected a 'cuda' device type for generator but found 'cpu'"):
        torch.rand(4, device="cuda", generator=torch.Generator())
    with pytest.raises(RuntimeError, match="Expected a 'cpu' device type for generator but found 'cuda'"):
        torch.randperm(4, generator=generator)


def test_autocast_applies_to_its_own_device(cuda):
    rows = torch.ones(2, 2, device="cuda")
    with torch.autocast("cuda"):
        product = rows @ rows
        assert (product.dtype, product.softmax(1).dtype) == (torch.float16, torch.float32)
        assert (rows.cpu() @ rows.cpu()).dtype == torch.float32
        with pytest.raises(RuntimeError, match="unsafe to autocast"):
            F.binary_cross_entropy(rows, rows)
    with torch.autocast("cpu"):
        assert (rows @ rows).dtype == torch.float32


AUTOCAST = {
    "a norm": (torch.float32, lambda single, half: torch.norm(half)),
    "normalize": (torch.float32, lambda single, half: F.normalize(half)),
    "vector_norm": (torch.float32, lambda single, half: torch.linalg.vector_norm(half)),
    "a given dtype": (torch.float16, lambda single, half: torch.linalg.vector_norm(half, dtype=torch.float16)),
    "half weights": (torch.float32, lambda single, half: F.layer_norm(half, (3,), weight=half[0], bias=half[0])),
    "pdist": (torch.float32, lambda single, half: F.pdist(half)),
    "resizing": (torch.float32, lambda single, half: F.interpolate(half[None], 6)),
    "resizing by area": (torch.float16, lambda single, half: F.interpolate(half[None], 2, mode="area")),
    "3-D pooling": (torch.float16, lambda single, half: F.max_pool3d(half[None, None], 1)),
    "padding": (torch.float16, lambda single, half: F.pad(half, (1, 1), mode="reflect")),
    "mv": (torch.float16, lambda single, half: torch.mv(single, half[0])),
    "einsum": (torch.float16, lambda single, half: torch.einsum("ij,ij->ij", single, single)),
    "mixed tensordot": (torch.float32, lambda single, half: torch.tensordot(single, half)),
    "half dot": (torch.float16, lambda single, half: half[0].dot(half[0])),
    "mixed scatter_add": (torch.float32, lambda single, half: single.scatter_add(0, single.long(), src=half)),
    "mixed bilinear": (torch.float32, lambda single, half: nn.Bilinear(3, 3, 2).cuda()(half, half)),
    "float64": (torch.float64, lambda single, half: single.double().sum()),
    "a cell": (torch.float16, lambda single, half: nn.LSTMCell(3, 2).cuda()(single)[1]),
}


@pytest.mark.parametrize("name", AUTOCAST)
def test_autocast_follows_cudas_lists_where_the_cpus_differ(cuda, name):
    dtype, compute = AUTOCAST[name]
    single = torch.ones(3, 3, device="cuda", requires_grad=True)
    with torch.autocast("cuda"):
        result = compute(single, single.half())
    result.sum().backward()
    assert (result.dtype, result.is_cuda, single.grad.dtype) == (dtype, True, torch.float32)


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
def test_a_recurrent_layer_trains_under_autocast(cuda, kind):
    layer, rows = kind(4, 3, num_layers=2).cuda(), torch.randn(5, 2, 4, device="cuda")
    with torch.autocast("cuda"):
        outputs = layer(rows)[0]
    outputs.sum().backward()
    torch.testing.assert_close(outputs, layer(rows)[0].half(), atol=5e-3, rtol=0)
    assert all(weight.grad.is_cuda and weight.grad.dtype is torch.float32 for weight in layer.parameters())


@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_compiled_code_keeps_the_device(cuda):
    def shifted(rows):
        return rows + torch.arange(2, device=rows.device)

    rows = torch.ones(2, device="cuda")
    for compiled in (torch.jit.script(shifted), torch.compile(shifted)):
        assert torch.equal(compiled(rows), torch.tensor([1.0, 2.0], device="cuda"))
    assert torch.jit.script(nn.Linear(2, 2).cuda())(rows).is_cuda
