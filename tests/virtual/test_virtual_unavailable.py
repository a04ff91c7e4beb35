"""What only a real GPU can do is refused in one sentence, and gets no diagnosis. What only observes one runs on."""

import importlib
import pickle
import sys
import threading

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from nbguard import trial, virtual
from nbguard.hardware import NotSimulatedError
from nbguard.overrides import Overrides
from nbguard.virtual import imports
from nbguard.virtual.functions import attention
from tests.harness import in_own_kernel

pytestmark = pytest.mark.usefixtures("no_real_gpus")


def compile_extension(_):
    from torch.utils.cpp_extension import load

    load("never_built", ["kernel.cu"], build_directory=".")


@pytest.mark.parametrize(
    ("use", "named"),
    [
        (lambda x: torch.cuda.CUDAGraph(), "CUDA graphs"),
        (lambda x: torch.cuda.make_graphed_callables(nn.Linear(2, 2).cuda(), (x,)), "CUDA graphs"),
        (lambda x: torch.cuda.memory._record_memory_history(), "allocator"),
        (lambda x: torch.cuda.MemPool(), "allocator"),
        (lambda x: torch.cuda.ExternalStream(0), "handles"),
        (lambda x: torch.cuda.nccl.all_reduce([x]), "NCCL"),
        (lambda x: torch.set_default_tensor_type("torch.cuda.FloatTensor"), "set_default_device"),
        (lambda x: torch._fused_dropout(x, 0.5), "`aten::_fused_dropout`"),
        (lambda x: torch.nested.nested_tensor([x, x]), "nested"),
        (lambda x: torch.cuda.default_generators[0].get_offset(), "offset"),
        (compile_extension, "extension"),
        (lambda x: torch.nested.nested_tensor([x.cpu()], device=0), "nested"),
        (lambda x: torch.accelerator.get_device_capability(), "dtypes"),
        (lambda x: torch.cuda.caching_allocator_enable(False), "allocator"),
        (lambda x: torch.cuda.reset_peak_host_memory_stats(), "allocator"),
        (lambda x: torch.cuda.Stream.priority_range(), "priorities"),
        (lambda x: torch.cuda.Event(interprocess=True).ipc_handle(), "handles"),
        (lambda x: torch.cuda.cudart().cudaHostRegister(x.data_ptr(), 16, 0), "pin_memory"),
        (lambda x: torch.Stream().native_handle, "handles"),
        (lambda x: torch.cuda.Event().cuda_event, "handles"),
        (lambda x: torch.Generator("cuda").graphsafe_get_state(), "CUDA graphs"),
        (lambda x: torch.cuda.tunable.get_results(), "TunableOp"),
        (lambda x: torch.from_dlpack(x), "DLPack"),
        (lambda x: torch.utils.dlpack.to_dlpack(x), "DLPack"),
        (lambda x: x.__cuda_array_interface__, "array interface"),
        (lambda x: torch.fft.rfft(x.half()), "fft_rfft"),
        (lambda x: F.rrelu(x.half(), training=True), "rrelu"),
        (lambda x: x.bool().abs(), "abs"),
        (lambda x: torch.linalg.lu_factor(x, pivot=False), "lu_factor"),
    ],
)
def test_one_sentence_names_what_cannot_be_simulated(use, named):
    virtual.enable(1)
    with pytest.raises(NotSimulatedError, match=rf"^Virtual GPUs cannot simulate [^\n]*{named}[^\n]*\.$") as caught:
        use(torch.ones(2, 2, device="cuda"))
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_asking_whether_a_handle_is_there_raises_nothing():
    virtual.enable(1)
    assert not hasattr(torch.ones(1, device="cuda"), "__cuda_array_interface__")
    assert not hasattr(torch.cuda.Stream(), "native_handle")


def test_dlpack_shares_the_cpus_memory_and_copies_a_gpus_there(cuda):
    on_host, on_gpu = torch.ones(2), torch.ones(2, device="cuda")
    torch.from_dlpack(on_host).add_(1)
    torch.from_dlpack(torch.utils.dlpack.to_dlpack(on_host)).add_(1)
    copied = torch.from_dlpack(on_gpu, device="cpu").add_(1)
    assert (on_host.tolist(), on_gpu.tolist(), copied.tolist(), copied.is_cuda) == ([3, 3], [1, 1], [2, 2], False)


def test_a_stream_is_on_the_current_gpu_unless_it_names_one(two_gpus):
    with torch.cuda.device(1):
        assert torch.cuda.Stream(device=-1).device.index == torch.cuda.Stream("cuda").device.index == 1
    with pytest.raises(ValueError, match="Expected a cuda device"):
        torch.cuda.Stream("cpu")


def test_arguments_may_be_given_by_name(cuda):
    layer, inputs, state = nn.GRU(2, 3).cuda(), torch.ones(4, 1, 2, device="cuda"), torch.zeros(1, 1, 3, device="cuda")
    options = {"batch_first": False, "bidirectional": False, "train": True, "dropout": 0.0, "has_biases": True}
    outputs, _ = torch.gru(inputs, params=list(layer.parameters()), hx=state, num_layers=1, **options)
    assert outputs.is_cuda and torch.equal(outputs, layer(inputs, state)[0])
    assert torch.ones(1).to(tensor=inputs).device == torch.device(device=0)


def test_the_cpus_own_errors_keep_their_words():
    virtual.enable(1)
    with pytest.raises(NotImplementedError, match=r"^Could not run 'aten::_fused_dropout'"):
        torch._fused_dropout(torch.ones(2), 0.5)
    with pytest.raises(RuntimeError, match=r"^Unsupported dtype Half"):
        torch.fft.rfft(torch.ones(2).half())


@in_own_kernel(gpus=2)
def test_no_rule_blames_the_code_and_no_trial_counts_it_as_a_failure(session):
    session.must("""
import torch
from torch import nn

class Graphed(nn.Linear):
    def forward(self, x):
        if len(x) < 4:  # as if the split were at fault
            torch.cuda.CUDAGraph()
        return super().forward(x)

model, x = nn.DataParallel(Graphed(2, 2).cuda()), torch.ones(4, 2)
""")
    for cell in ("model(x)", "%%guard\nmodel(x)", "%%dryrun\nmodel(x)"):
        assert isinstance(session.run(cell), NotSimulatedError), cell
        assert session.findings == []
    assert "real GPU" in trial.in_kernel(torch.cuda.CUDAGraph).reason


@pytest.mark.cuda_build
@in_own_kernel(gpus=1)
def test_a_triton_kernel_is_refused(session):
    session.must("""
import torch, triton
import triton.language as tl

@triton.autotune([triton.Config({}, num_warps=1), triton.Config({}, num_warps=2)], key=[])
@triton.jit
def clear(pointer):
    tl.store(pointer, 0.0)
""")
    for kernel in ("clear", "clear.fn"):
        error = session.run(f"{kernel}[(1,)](torch.ones(1, device='cuda'))")
        assert str(error) == "Virtual GPUs cannot simulate a Triton kernel." and session.findings == []


def test_marks_and_profiles_record_the_cpu():
    virtual.enable(1)
    activities = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
    with (
        pytest.warns(UserWarning, match="only the CPU"),
        torch.profiler.profile(activities=activities) as profile,
        torch.cuda.nvtx.range("step"),
    ):
        torch.ones(2, device="cuda").tanh()
    assert "aten::tanh" in profile.key_averages().table(sort_by="cuda_time_total")
    assert torch.cuda.cudart().cudaProfilerStart() == torch.cuda.cudart().cudaProfilerStop() == 0


def test_generic_streams_and_events_are_the_gpus():
    virtual.enable(2)
    with torch.Stream(device="cuda:1") as stream:
        event = stream.record_event(torch.Event())
        assert torch.cuda.current_stream() == stream and event.device.index == 1
    assert isinstance(torch.cuda.Stream(), torch.Stream) and torch.Stream(device="cpu").device.type == "cpu"
    assert torch.Stream("cuda", -1).priority == -1


def test_a_generators_clone_stays_on_its_gpu():
    virtual.enable(1)
    generator = torch.Generator("cuda").manual_seed(1)
    first, second = (torch.rand(3, device="cuda", generator=each) for each in (generator.clone_state(), generator))
    assert torch.equal(first, second)


@pytest.mark.parametrize(
    ("card", "kernel", "dtype", "has_it"),
    [
        ("T4", SDPBackend.FLASH_ATTENTION, torch.float16, False),
        ("T4", SDPBackend.EFFICIENT_ATTENTION, torch.float16, True),
        ("T4", SDPBackend.EFFICIENT_ATTENTION, torch.bfloat16, False),
        ("A100", SDPBackend.FLASH_ATTENTION, torch.bfloat16, True),
        ("A100", SDPBackend.FLASH_ATTENTION, torch.float32, False),
    ],
)
def test_a_card_has_its_own_attention_kernels(card, kernel, dtype, has_it):
    virtual.enable(1, card=card)
    heads = [torch.randn(1, 2, 4, 8, device="cuda", dtype=dtype)] * 3
    expected, ask = F.scaled_dot_product_attention(*heads), torch.backends.cuda
    can_use = ask.can_use_flash_attention if kernel == SDPBackend.FLASH_ATTENTION else ask.can_use_efficient_attention
    assert can_use(ask.SDPAParams(*heads, None, 0.0, False, False)) == has_it
    with sdpa_kernel(kernel):
        if has_it:
            assert torch.equal(F.scaled_dot_product_attention(*heads), expected) and not ask.math_sdp_enabled()
        else:
            with pytest.raises(RuntimeError, match="No available kernel"):
                F.scaled_dot_product_attention(*heads)


def test_a_replica_never_sees_the_attention_kernels_that_stand_in_for_another(monkeypatch):
    """The first lends itself the CPU's kernels, and has them until the second has looked or has to wait."""
    has_lent, second_has_come = threading.Event(), threading.Event()
    lock, execute, outputs = attention._choosing, attention.execute, []

    class Announcing:
        def __enter__(self):
            if has_lent.is_set():
                second_has_come.set()
            lock.acquire()

        def __exit__(self, *_):
            lock.release()

    def execute_in_the_worst_order(*call):
        if threading.current_thread() is first:
            has_lent.set()
            second_has_come.wait(60)
        else:
            second_has_come.set()
            first.join(60)
        return execute(*call)

    def attend():
        outputs.append(F.scaled_dot_product_attention(heads, heads, heads))

    monkeypatch.setattr(attention, "_choosing", Announcing())
    monkeypatch.setattr(attention, "execute", execute_in_the_worst_order)
    virtual.enable(1, card="T4")
    heads, first = torch.randn(1, 2, 4, 8, device="cuda"), threading.Thread(target=attend)
    with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
        first.start()
        assert has_lent.wait(60)
        attend()
    assert torch.equal(*outputs)


def test_operators_take_the_dtypes_that_they_take_on_cuda(cuda):
    images = torch.randn(1, 2, 4, 4, device="cuda").half().requires_grad_()
    for layer in (nn.AvgPool3d(2), lambda x: F.interpolate(x, size=3, mode="bicubic", antialias=True)):
        layer(images).sum().backward()
        torch.testing.assert_close(layer(images), layer(images.float()).half())
    assert torch.histc(torch.tensor([0, 2, 2], device="cuda"), 3, 0, 2).tolist() == [1, 0, 2]


def test_storages_and_jagged_tensors_are_counted():
    virtual.enable(1)
    held = [torch.UntypedStorage(512, device="cuda"), torch.UntypedStorage(512).cuda()]
    held[0].resize_(1024)
    assert torch.cuda.memory_allocated() == 1536
    rows = torch.nested.nested_tensor([torch.ones(2, 3), torch.ones(1, 3)], layout=torch.jagged, device="cuda")
    assert rows.is_cuda and (rows * 2).values().sum().item() == 18
    virtual.disable()
    assert torch.UntypedStorage(4).nbytes() == 4


def test_a_subclass_stays_itself_on_another_device(cuda):
    class Image(torch.Tensor):
        pass

    moved = torch.ones(2).as_subclass(Image).cuda()
    assert moved.is_cuda and {type(moved), type(moved.half()), type(moved.cpu())} == {Image}


def test_a_library_is_adapted_before_or_after_its_import_and_then_restored(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "some_library.py").write_text("KERNELS = 'cuda'")
    adapters = {"some_library": imports.Adapter(lambda patches, module: patches.set(module, KERNELS="cpu"))}
    finders = list(sys.meta_path)
    for _ in range(2):
        with Overrides() as patches:
            imports.install(patches, adapters)
            library = importlib.import_module("some_library")
            assert library.KERNELS == "cpu"
        assert (library.KERNELS, sys.meta_path) == ("cuda", finders)
    assert type(sys.modules.pop("some_library").__loader__) is importlib.machinery.SourceFileLoader
