"""What `%nbguard ddp` writes, and what it refuses. Nothing is launched here."""

import ast

import pytest

import nbguard
from nbguard.patching.ddp import helpers
from tests.ddp.samples import SETUP, finding_for, loop, patch_for
from tests.ddp.survey import converted, must
from tests.harness import in_own_kernel

TOKEN = "hf_" + "aB3" * 11
RNN = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.GRU(3, 3, batch_first={})

    def forward(self, x, state=None):
        return self.rnn(x, state)

model = Net().cuda()
"""
SIDE_OUTPUT = """
class Net(nn.Linear):
    def forward(self, x):
        self.penalty = x.sum()
        return super().forward(x)

model = Net(3, 1).cuda()
"""
REFUSALS = {
    "a generator": (["steps = (n for n in range(99))", loop("next(steps)")], "`steps`: it is an iterator"),
    "an open file": (["log = open('log', 'w')", loop("log.write('.')")], "`log`: it is an iterator or an open file"),
    "a deleted variable": (["scale = 2", loop("scale * 2"), "del scale"], "`scale`: it no longer exists"),
    "an older class": (["class Net(nn.Module): pass", loop()], "`model`: it was made from an older `Net`"),
    "a random object that cannot be saved": (
        ["import threading\nextra = [threading.Lock(), torch.randn(1)]", loop("extra[1]")],
        "`extra`: it cannot be saved",
    ),
    "a function of no cell": (["exec('def half(x): return x / 2')", loop("half(x)")], "`half`: no cell that has"),
    "a shell line": ([loop("!mkdir -p runs")], "`!mkdir -p runs` (cell 4, line 7) runs only in a notebook"),
    "a secret": ([loop(f"dict(token='{TOKEN}')")], "Cell 4, line 7 holds what looks like a secret"),
    "a second GPU": ([loop("x.to('cuda:1')")], "names GPU 1"),
    "gradients by hand": ([loop("torch.autograd.grad(model(x.cuda()).sum(), model.layer.bias)")], "autograd.grad"),
    "time first": ([RNN.format(False), loop(loss="model(x[:, None].cuda())[0].sum()")], "time as its first"),
    "a carried state": (
        [
            RNN.format(True),
            "state = None",
            loop("out, state = model(x[None].cuda(), state)", loss="model(x.cuda())[0].sum()"),
        ],
        "carries a recurrent state",
    ),
    "a side output": ([SIDE_OUTPUT, loop(loss="model(x.cuda()).sum() + model.penalty")], "`self.penalty` is set in"),
    "a hook": (["model.layer.register_forward_hook(lambda *_: None)", loop()], "only one rank's rows"),
    "another dimension": (["model = nn.DataParallel(model, [0], dim=1)", loop()], "cut along another dimension"),
    "no model": (["w = torch.ones(3, requires_grad=True)", loop(loss="(x @ w).sum()")], "No call of a model"),
}


@pytest.mark.parametrize("name", REFUSALS)
@in_own_kernel(gpus=2)
def test_it_says_why_and_offers_no_script(session, name):
    cells, reason = REFUSALS[name]
    finding = finding_for(session, *cells)
    assert reason in finding.cause
    assert (finding.severity, finding.patches) == ("warning", ())
    assert bool(finding.facts["cannot_rebuild"]) == ("cannot be given" in finding.cause)
    assert TOKEN not in session.output


@in_own_kernel(gpus=2)
def test_it_needs_a_cell_that_has_trained_and_two_ranks(session):
    must(session, SETUP)
    must(session, "def train():\n    for x in loader:\n        model(x.cuda()).sum().backward()")
    must(session, "model(rows.cuda()).sum().backward()")
    assert "no cell has trained" in str(session.run("%nbguard ddp"))
    must(session, "%%dryrun\ntrain()")
    assert "two ranks or more" in str(session.run("%nbguard ddp --gpus 1"))
    finding = converted(session, "--gpus 4")
    assert "ddp.launch(4)" in finding.patches[0].code
    assert "only 2 GPUs" in finding.cause


@in_own_kernel(gpus=2)
def test_the_script_has_what_training_needs_and_no_more(session):
    earlier = """
%env UNUSED=1
listing = %sx echo 3
%time EPOCHS = int(listing[0])
import json as unused_module
def unused(): return 1
def report(loss, digits=EPOCHS):
    '''It has both kinds of "quotes", and a \\\\n.'''
    print(round(loss, digits), \"\"\"!\"\"\")
"""
    training = "%%time\n!echo starting\n" + loop("%time report(loss.item())", "display(loss)\n!echo done")
    patch = patch_for(session, earlier, training, "accuracy = model(rows.cuda()).mean()")
    assert "unused" not in patch.script and "listing" not in patch.script and "nbguard" not in patch.script
    assert "EPOCHS = 3\n" in patch.script and "    report(loss.item())\n" in patch.script
    assert "ddp.distributed(model)(x.cuda())" in patch.script
    assert len(patch.script.splitlines()) < 50
    assert patch.code.startswith("%%time\n!echo starting\n") and patch.code.endswith("display(loss)\n!echo done\n")
    written = next(node for node in ast.parse(patch.code.split("\n", 2)[2].replace("!echo done", "")).body)
    assert written.value.value == patch.script
    assert "class DistributedBatchSampler" in patch.code and "sampler.set_epoch()" in patch.code
    assert "share_batches" not in patch.code


@in_own_kernel(gpus=2)
def test_secrets_stay_out_of_the_patch_and_the_report(session):
    earlier = f"""
HF_TOKEN = "{TOKEN}"
pad_token = "<pad>"
class CFG:
    # the old one was {TOKEN[::-1][:30].join(["hf_", "0"]).replace("_f", "")}
    wandb_key = "0123456789abcdef0123456789abcdef01234567"
    size = 3
config = {{"password": "hunter2", "sizes": [1]}}
"""
    finding = finding_for(session, earlier, loop("HF_TOKEN, pad_token, CFG.size, config"))
    patch = finding.patches[0]
    everything = f"{nbguard.last_report()}{nbguard.last_report().to_dict()}{patch.original}{patch.script}"
    assert not [secret for secret in ("aB3aB3", "3Ba3Ba", "0123456789abcdef", "hunter2") if secret in everything]
    assert 'HF_TOKEN = os.environ["HF_TOKEN"]' in patch.script and 'pad_token = "<pad>"' in patch.script
    assert 'CFG.wandb_key = os.environ["CFG_WANDB_KEY"]' in patch.script
    assert "There may be a secret in `config`" in finding.cause


@in_own_kernel(gpus=2)
def test_files_and_chance_are_rank_0s_but_not_inside_a_dataset(session):
    earlier = """
import numpy as np
class Files(Dataset):
    def __len__(self): return 4
    def __getitem__(self, index): return torch.load("row.pt")
torch.save(rows[0], "row.pt")
loader = DataLoader(Files(), 2)
"""
    end = """
began, deadline = time.time(), np.random.default_rng().random()
seeded = np.random.default_rng(0)
if os.path.exists("row.pt"):
    np.save("rows", rows)
print(time.time() - began, file=open("log", mode="a"))
"""
    script = patch_for(session, earlier, loop(end=end)).script
    for call in ("np.random.default_rng)()", 'os.path.exists)("row.pt")', "np.save)("):
        assert f"ddp.on_rank_0({call}" in script
    assert "ddp.only_rank_0(open)(" in script
    assert 'return torch.load("row.pt")' in script and "= np.random.default_rng(0)" in script
    assert "(time.time)" not in script  # it decides nothing


@in_own_kernel(gpus=2)
def test_batch_norm_on_shares_is_a_change_only_without_data_parallel(session):
    patch = patch_for(session, "model = nn.Sequential(nn.BatchNorm1d(3), model).cuda()", loop())
    assert patch.safety == "changes-training" and "BatchNorm" in patch.effect
    must(session, "model, loader = nn.DataParallel(model), DataLoader(rows[:8], 4)")
    assert converted(session).patches[0].safety == "safe"


@in_own_kernel(gpus=2)
def test_the_users_own_names_and_files_are_respected(session):
    earlier = """
ddp = notebook = 1
with open("own_tools.py", "w") as file:
    file.write("import torch\\ndef keep(model):\\n    torch.save(model, 'kept.pt')\\n"
               "class Stopper:\\n    def __call__(self, model):\\n        torch.save(model, 'best.pt')\\n")
import sys
sys.path.insert(0, os.getcwd())
import own_tools
"""
    patch = patch_for(session, earlier, loop("own_tools.keep(model), ddp, notebook"))
    assert "ddp_2.on_rank_0(own_tools.keep)(model), ddp, notebook" in patch.script
    assert "notebook_2 = ddp_2.notebook_variables()" in patch.script
    must(session, "stopper = own_tools.Stopper()")
    must(session, loop("stopper(model)"))
    assert "would write the same file from every rank" in converted(session).cause


def test_the_helpers_mean_the_same_in_one_file_as_in_their_own():
    names = [name for section in helpers.SECTIONS.values() for name in section]
    assert sorted(names) == sorted(path.stem for path in helpers.ASSETS.glob("*.py"))
    joined, owners = {"__file__": "ddp_helpers.py"}, {}
    exec(helpers.joined_text(), joined)  # without a package, so an import of another file would fail
    for name in names:
        for key, value in vars(helpers.module(name)).items():
            if not key.startswith("__"):
                assert key in joined and owners.setdefault(key, value) is value, f"{key} in {name}"
