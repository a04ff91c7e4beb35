"""`%nbguard compare` and `nbguard.compare()`."""

import json

import pytest

import nbguard
from nbguard.render.html import as_html
from nbguard.render.markdown import as_markdown
from nbguard.watch.comparing import speed
from tests import real_gpus, traces
from tests.compare_samples import DIFFERENT, MEAN, MEAN_INSIDE, MLP, QUIET, START, SUMMED, TRAINER, loop, net, with_loss
from tests.harness import Session, in_new_process, in_own_kernel

WRAP = "model = nn.DataParallel(model.cuda())"
BATCH_NORM = MLP.format("nn.BatchNorm1d(16)")


def compared(session, arguments="model loader"):
    session.must(f"%nbguard compare {arguments}")
    return nbguard.last_report()


def rules_of(report):
    return [finding.rule for finding in report.findings]


def named(session):
    return {found.rule: found.facts.get("module", found.facts["first_module"]) for found in session.findings}


def start_over(session, cell):
    """Forget the cells since the first two, and with them their loops."""
    history = session.shell.history_manager
    del history.input_hist_raw[3:], history.input_hist_parsed[3:]
    session.must(cell)


def on_gpus(cell):
    moved = cell.replace("        loss = ", "        x, labels = x.cuda(), labels.cuda()\n        loss = ")
    return moved.replace("model.kl", "model.module.kl")


@in_own_kernel()
def test_models_that_treat_each_row_alone_agree_whatever_their_noise_and_rounding(session):
    session.must(START)
    for name, (cell, loader) in QUIET.items():
        start_over(session, cell)
        report = compared(session, f"model {loader}")
        assert (rules_of(report)[0], session.findings) == ("gpus-agree", []), name
        assert report.findings[0].facts["gradient_difference"] is not None, name


@in_own_kernel()
def test_a_model_with_nothing_to_train_is_said_to_be_one(session):
    session.must(START + MLP.format("nn.Tanh()") + "\nmodel.requires_grad_(False)")
    assert "No weight of the model is being trained" in compared(session).findings[0].cause


@in_own_kernel()
def test_each_reason_is_named_with_its_module(session):
    session.must(START)
    for name, (cell, loader, expected) in DIFFERENT.items():
        start_over(session, cell)
        compared(session, f"model {loader}")
        assert named(session) == expected, name
        for finding in session.findings:
            assert finding.severity == "warning" and (finding.advice or finding.patches), name
            assert finding.lesson or finding.rule == "unknown-difference", name


@in_own_kernel()
def test_the_numbers_are_those_of_the_two_runs_in_every_form_of_the_report(session):
    session.must(START + "model = nn.Sequential(nn.BatchNorm1d(8), nn.Linear(8, 3))")
    report = compared(session, "model loader --gpus 4")
    facts = json.loads(json.dumps(report.to_dict(), allow_nan=False))["findings"][0]["facts"]
    losses = session["[F.cross_entropy(torch.cat([*map(model, X[:16].chunk(n))]), y[:16]).item() for n in (1, 4)]"]
    assert facts["loss"] == pytest.approx(losses) and losses[0] != pytest.approx(losses[1])
    assert (facts["split"], facts["simulated"], facts["first_module"]) == ([4, 4, 4, 4], True, "model[0]")
    for form in (str(report), as_html(report), as_markdown(report, is_full=True)):
        assert all(text in form for text in ("4 GPUs", "4 + 4 + 4 + 4", "model[0]", f"{losses[1]:.4g}"))
    assert "BatchNorm" in as_markdown(report)


@in_own_kernel(gpus=2)
def test_a_tried_patch_ends_the_difference(session):
    session.must(START)
    names = (
        "info nce, ignored tokens, uneven shares, class weights, sum, time first gru, term kept on self, step counter"
    )
    for name in names.split(", "):
        cell, loader, expected = DIFFERENT[name]
        start_over(session, on_gpus(cell))
        session.must(WRAP)
        report = compared(session, f"model {loader}")
        [finding] = report.findings
        assert finding.rule in expected and finding.patches[0].tried and not finding.facts["simulated"], name
        assert "speed: time on virtual GPUs says nothing about real ones" in report.coverage.not_checked
        session.must(finding.patches[0].code)
        assert rules_of(compared(session, f"model {loader}")) == ["gpus-agree"], name


@in_own_kernel()
def test_the_patch_for_a_sum_edits_the_loop_and_none_is_offered_for_one_term(session):
    session.must(START + SUMMED)
    session.must(MEAN)
    assert compared(session).findings[0].patches[0].code == MEAN.strip().replace(".mean()", ".sum()")
    start_over(session, DIFFERENT["one term a sum"][0])
    assert compared(session).findings[0].patches == ()


TRAINERS = {
    "gpt2": "tf.GPT2LMHeadModel(gpt2), input_ids=ids, labels=tags",
    "lora": "peft.get_peft_model(tf.GPT2LMHeadModel(gpt2), peft.LoraConfig(task_type='CAUSAL_LM', lora_dropout=0.1)), "
    "input_ids=ids, labels=tags",
    "bert": "tf.BertForSequenceClassification(tf.BertConfig(**small, num_labels=3)), input_ids=ids, labels=y",
    "t5": "tf.T5ForConditionalGeneration(t5), input_ids=ids, labels=ids",
    "vit": "tf.ViTForImageClassification(tf.ViTConfig(**vision, num_labels=3, hidden_dropout_prob=0.1)), "
    "pixel_values=pixels, labels=y",
}


@pytest.mark.needs("transformers>=5")
@in_own_kernel()
def test_trainers_agree_unless_trainer_itself_multiplies_the_loss(session):
    """Which models say that they use `num_items_in_batch`, and do not, depends on the version."""
    session.must(START + TRAINER + "import peft")
    for name, arguments in TRAINERS.items():
        session.must(f"trainer = trainer_of({arguments})")
        [finding] = compared(session, "trainer").findings
        if finding.rule == "trainer-multiplies-loss" and name not in ("gpt2", "lora"):
            assert finding.facts["loss"][1] == pytest.approx(2 * finding.facts["loss"][0])
            session.must(finding.patches[0].code.removesuffix("trainer.train()\n"))
            [finding] = compared(session, "trainer").findings
        assert (finding.rule, finding.facts["split"]) == ("gpus-agree", [4, 4]), name


@pytest.mark.needs("transformers>=5")
@in_own_kernel(gpus=2)
def test_a_trainer_is_patched_for_token_counts_and_for_clip(session):
    session.must(START + TRAINER)
    tagger = "tf.BertForTokenClassification(tf.BertConfig(**small, num_labels=30)), input_ids=ids, labels=tags)"
    clip = (
        "tf.CLIPModel(tf.CLIPConfig(text_config=small, vision_config=vision)), input_ids=ids, pixel_values=pixels)\n"
        "trainer.data_collator = lambda rows: {**tf.default_data_collator(rows), 'return_loss': True}"
    )
    for made, rule in ((tagger, "mean-of-unequal-means"), (clip, "negatives-per-gpu")):
        session.must(f"trainer = trainer_of({made}")
        before, report = state_of(session), nbguard.compare(session["trainer"])
        assert not before.differences(state_of(session))
        assert rule in rules_of(report)
        session.must(report.findings[0].patches[0].code)
        assert session["trainer.state.global_step"] == 2
        assert rules_of(compared(session, "trainer")) == ["gpus-agree"]
    session.must("trainer.is_model_parallel = True")
    assert rules_of(compared(session, "trainer")) == ["no-replicas"]


OWN_LOOP = """
from tqdm import tqdm
optimizer, scaler, seen = torch.optim.Adam(model.parameters()), torch.amp.GradScaler(), []
shuffled = DataLoader(loader.dataset, 16, shuffle=True, generator=torch.Generator().manual_seed(1))
def fit(network, batches, scale=1):
    criterion = nn.CrossEntropyLoss(reduction="sum")
    for epoch in range(1):
        bar = tqdm(enumerate(batches))
        for number, (x, labels) in bar:
            optimizer.zero_grad()
            with torch.autocast("cuda"):
                loss = scale * criterion(network(x.cuda()), labels.cuda())
            seen.append(loss.item() + random.random())
            bar.set_description(f"{epoch}: {number}")
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
for wrap in [lambda given: given]:
    fit(wrap(model), shuffled, scale=10)
"""


def state_of(session):
    return traces.finish_trace(traces.Trace(), session.shell.user_ns, None)


@in_own_kernel(gpus=2)
def test_the_users_own_loop_is_run_and_timed_and_leaves_no_trace(session, monkeypatch):
    monkeypatch.setattr(speed, "why_not_timed", lambda *_: None)
    session.must(START + BATCH_NORM + WRAP)
    session.must(OWN_LOOP)
    before = state_of(session)
    report = nbguard.compare(session["model"], session["shuffled"])
    assert not before.differences(state_of(session))
    assert rules_of(report) == ["statistic-per-gpu", "second-gpu-speed"]
    assert "your loop in Cell 4, line 9" in report.coverage.checked[0]
    assert report.findings[0].facts["loss"][0] > 100  # a sum over 16 rows, times 10
    assert min(report.findings[1].facts["seconds"]) > 0


SUM = "F.cross_entropy(model(x), labels, reduction='sum').backward()"
FETCHING_LOOPS = [
    f"step = 0\nwhile True:\n    if step > 2:\n        break\n    x, labels = next(endless)\n    {SUM}\n    step += 1",
    f"batches, step = iter(loader), 0\nwhile step < 2:\n    x, labels = next(batches)\n    {SUM}\n    step += 1",
    f"batches = iter(loader)\nfor step in range(2):\n    x, labels = next(batches)\n    {SUM}",
    f"""
def train(data):
    batches, device = iter(data), "cpu"
    while True:
        try:
            x, labels = next(batches)
        except StopIteration:
            return
        x = x.to(device).to(next(model.parameters()).device)
        {SUM}
train(loader)""",
]


@in_own_kernel()
def test_a_loop_that_takes_its_batch_with_next_is_run_too(session):
    session.must(f"{START}{BATCH_NORM}import itertools\nendless = itertools.cycle(loader)")
    for cell in FETCHING_LOOPS:
        start_over(session, cell)
        report = compared(session)
        assert "your loop" in report.coverage.checked[0], cell
        assert report.findings[0].facts["loss"][0] > 10  # a sum over 16 rows
    start_over(session, FETCHING_LOOPS[2].replace("next(batches)", "next(batches)[0], next(iter(texts))[1]"))
    assert "your loop" not in compared(session).coverage.checked[0]
    start_over(session, loop(SUM.removesuffix(".backward()")) + "for _ in range(1):\n    next(iter(loader)), train()")
    assert "line 2" in compared(session).coverage.checked[0]


@in_own_kernel()
def test_a_stream_is_not_used_up_and_an_unknown_loss_is_said_to_be(session):
    session.must(START + MLP.format("nn.Tanh()"))
    session.must(
        "class Stream(torch.utils.data.IterableDataset):\n    def __iter__(self):\n        return rows\n"
        "rows = (row for row in X)\nstream = DataLoader(Stream(), 8)"
    )
    [finding] = compared(session, "model stream").findings
    assert finding.title == "2 GPUs give the same outputs as one" and "No loss is known" in finding.cause
    assert session["len(list(rows))"] == 32


@in_own_kernel(gpus=2)
def test_a_step_that_fails_only_on_several_gpus_gets_its_rule_or_its_module(session):
    session.must(START + net("return self.b(x + torch.ones(8).to('cuda:0'))") + "model.cuda()")
    assert rules_of(compared(session)) == ["tensor-pinned-to-one-gpu"]
    session.must(net("assert len(x) == 16; return self.b(x)"))
    compared(session)
    assert [(found.rule, found.facts["module"]) for found in session.findings] == [("unknown-difference", "Net")]
    session.must("model.a.to('cuda:0'), model.b.to('cuda:1')")
    assert rules_of(compared(session)) == ["no-replicas"]


@in_own_kernel()
def test_what_is_no_difference_or_cannot_be_told_is_a_note(session):
    session.must(START)
    one_gpu_loop = with_loss("return F.cross_entropy(self.b(x), labels)") + loop("model(x, labels)")
    for cell, expected in (
        (one_gpu_loop, ["gpus-agree", "one-value-per-gpu"]),
        (QUIET["cache"][0], ["gpus-agree", "attribute-not-kept"]),
        (net("return self.b(x + x[torch.randperm(len(x))])"), ["not-compared"]),
        (net("return self.b(self.norm(torch.randn_like(x)))", "self.norm = nn.BatchNorm1d(8)"), ["not-compared"]),
        (net("return self.b(x)") + loop("model(x).sum() * np.random.default_rng().lognormal(0, 9)"), ["not-compared"]),
        (net("return self.a(x)[:, :2, None] * torch.nan"), ["not-compared"]),
        ("model = torch.jit.trace(nn.Linear(8, 3), X)", ["not-compared"]),
        ("model = nn.Linear(7, 3)", ["not-compared"]),
        ("model = nn.Linear(8, 3)\nloader = DataLoader(loader.dataset, 1)", ["not-compared"]),
    ):
        start_over(session, cell)
        assert (rules_of(compared(session)), session.findings) == (expected, []), cell


@in_own_kernel()
def test_outputs_are_not_called_the_same_where_one_comes_back_changed(session):
    session.must(START + "bare = DataLoader(X, 16)")
    for cell, loader, same in (
        (*QUIET["lstm"], "loss and gradients"),
        (net("return self.b(x), self.a(x).square().sum()"), "loader", "loss and gradients"),
        (net("return self.a(x), torch.arange(len(x))"), "bare", "`output[0]`"),
    ):
        start_over(session, cell)
        [finding] = compared(session, f"model {loader}").findings
        assert finding.title == f"2 GPUs give the same {same} as one" and "`output[1]" in finding.cause


@in_own_kernel(gpus=2)
def test_a_wrapper_that_gathers_on_another_dimension_is_left_to_do_so(session):
    session.must(START + DIFFERENT["time first output, no loss"][0] + WRAP)
    session.must("model.gather = lambda outputs, device: nn.parallel.gather(outputs, device, 1)")
    assert rules_of(compared(session, "model texts")) == ["gpus-agree"]


@in_own_kernel()
def test_a_batch_that_leaves_a_gpu_without_rows_is_no_difference(session):
    session.must(START + "six, bare = DataLoader(loader.dataset, 6), DataLoader(X, 6)")
    for cell, loader in ((MEAN_INSIDE + loop("model(x, labels)"), "six"), (net("return self.b(x).mean()"), "bare")):
        start_over(session, cell)
        finding = compared(session, f"model {loader} --gpus 4").findings[0]
        assert (finding.rule, finding.facts["split"], session.findings) == ("gpus-agree", [2, 2, 2], [])


@in_own_kernel(gpus=2)
def test_bfloat16_autocast_is_lost_in_the_replicas_unless_forward_sets_it(session):
    session.must(START)
    cast = "torch.autocast('cuda', torch.{})"
    for inside, outside, rule in (
        ("self.b", "bfloat16", "autocast-lost-in-replicas"),
        ("self.b", "float16", "gpus-agree"),
        (f"{cast.format('bfloat16')}(self.b.__call__)", "bfloat16", "gpus-agree"),
    ):
        step = loop(f"F.cross_entropy({cast.format(outside)}(model)(x).float(), labels)")
        start_over(session, net(f"return {inside}(x)") + on_gpus(step) + WRAP)
        assert rules_of(compared(session)) == [rule], (inside, outside)


def test_a_batch_that_one_gpu_cannot_hold_is_halved():
    def run():
        session = Session(2, "6MB")
        session.must(START + net("return self.b(x[:, None].repeat(1, 2**13, 1).exp().mean(1))") + WRAP)
        report = compared(session)
        return report.findings[0].facts["split"], report.coverage.checked[0]

    split, checked = in_new_process(run)
    assert split == [4, 4] and "fewer than yours" in checked


@in_own_kernel()
def test_bad_input_gets_one_line(session):
    session.must(START + BATCH_NORM)
    for line, words in (
        ("", "required"),
        ("model", "needs its DataLoader"),
        ("X loader", "expected a Trainer or a model"),
        ("nothing loader", "NameError"),
        ("model loader --gpus 1", "2 or more"),
        ("model loader --gpus many", "whole number"),
    ):
        message = str(session.run(f"%nbguard compare {line}"))
        assert words in message and "\n" not in message
    with pytest.raises(ValueError, match="whole number"):
        nbguard.compare(session["model"], session["loader"], gpus=2.0)


@pytest.mark.parametrize(
    ("together", "pays", "words"),
    [
        ([6, 6, 6, 6, 60], True, "the second GPU pays: a step is 1.7 times as fast"),
        ([20] * 5, False, "does not pay: a step takes 2 times as long"),
        ([9.5] * 5, False, "does not pay: a step takes about as long"),
        ([3, 4, 7, 14, 15], None, "vary too much"),
    ],
)
def test_the_verdict_on_speed_needs_a_clear_gain(together, pays, words):
    finding = speed.speed_finding([10.0] * 7, [*together, together[2], together[2]], 2)
    assert (finding.severity, finding.facts["pays"]) == ("note", pays) and words in finding.title


def warnings_and_seconds():
    session = Session()
    session.must(START)
    found = {}
    for name, (cell, loader, *_) in {**QUIET, "batch norm": DIFFERENT["batch norm"]}.items():
        start_over(session, on_gpus(cell).replace("arange(len(x)))", "arange(len(x)).cuda())") + f"\n{WRAP}")
        timing = compared(session, f"model {loader}").findings
        found[name] = [one.rule for one in session.findings], [one.facts.get("seconds") for one in timing]
    return found


@pytest.mark.gpu
def test_real_gpus_agree_and_are_timed():
    visible = real_gpus.require(2)
    for name, (warnings, seconds) in real_gpus.server().call(visible, warnings_and_seconds).items():
        assert warnings == ["statistic-per-gpu"] * (name == "batch norm"), name
        assert min(seconds[-1]) > 0, name
