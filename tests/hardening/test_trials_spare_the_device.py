"""A trial run gets past the line that failed. A second fault behind it must not cost the user their CUDA context."""

import pytest

from tests.harness import in_own_kernel

MODEL = """
import torch
import torch.nn.functional as F
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.table, self.offset = nn.Linear(3, 3), nn.Embedding(3, 2), torch.ones(3)

    def forward(self, x, y):
        x = self.layer(x) + self.offset
        return ({}).float().sum().reshape(1)

net, x, y = Net().cuda(), torch.rand(4, 3).cuda(), torch.tensor([{}, 0, 1, 2]).cuda()
"""
SECOND_FAULTS = [
    "self.table(y)",
    "x[0][y]",
    "x.gather(1, y[:, None])",
    "torch.zeros_like(x).scatter_(1, y[:, None], 1)",
    "x.index_select(1, y)",
    "F.one_hot(y, 3)",
    "F.cross_entropy(x, y)",
    "F.nll_loss(x, y, None, None, -1)",
    "F.binary_cross_entropy(y / 2, y / 2)",
    "torch.bernoulli(y / 2)",
    "torch.multinomial(2.5 - y, 1)",
]


def fail(session, expression, first_label, call):
    session.must(MODEL.format(expression, first_label))
    assert "same device" in str(session.run(call))
    return session.findings[0]


@pytest.mark.parametrize("call", ["net(x, y)", "nn.DataParallel(net)(x, y)"], ids=["alone", "in replicas"])
@pytest.mark.parametrize("expression", SECOND_FAULTS)
@in_own_kernel(gpus=2)
def test_a_second_fault_leaves_the_device_usable(session, expression, call):
    assert "offset" in fail(session, expression, 3, call).cause
    session.must("torch.cuda.synchronize()")
    asserted = session.run("net.offset = net.offset.cuda()\nnet(x, y).item()")
    assert "device-side assert" in str(asserted), "the second fault is not one that ruins the device"


@pytest.mark.parametrize(
    ("expression", "first_label"),
    [
        *((expression, 2) for expression in SECOND_FAULTS),
        ("F.cross_entropy(x, y)", -100),
        ("F.nll_loss(x, y, None, None, 255)", 255),
        ("x[0][y]", -1),
    ],
)
@in_own_kernel(gpus=1)
def test_values_that_a_kernel_takes_pass_the_trial(session, expression, first_label):
    assert fail(session, expression, first_label, "net(x, y)").patches[0].checked
