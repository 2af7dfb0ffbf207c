"""Multi-label, regression, tagging and segmentation, with ordinary modules in a real Trainer."""

import numpy as np
import pytest
import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn
from torch.nn import functional as F
from torch.utils.data import TensorDataset

from al_lightning import ActiveDataModule, ActiveLearning, MaxiMinSelection, selectors
from al_lightning.labels.ledger import Ledger
from tests.kit import Run

SIZE = 40


class Module(LightningModule):
    """Notes each input and target that it trains on."""

    def __init__(self, net, loss):
        super().__init__()
        self.net, self.loss, self.seen = net, loss, []

    def forward(self, x):
        return self.net(x)

    def training_step(self, batch, batch_idx):
        x, y = batch
        self.seen += zip(x, y, strict=True)
        return self.loss(self(x), y)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.03)


def mlp(outputs):
    return nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, outputs))


class UNet(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.down, self.middle = nn.Conv2d(1, 4, 3, padding=1), nn.Conv2d(4, 4, 3, 2, 1)
        self.up, self.head = nn.ConvTranspose2d(4, 4, 2, 2), nn.Conv2d(8, classes, 1)

    def forward(self, x):
        x = self.down(x).relu()
        return self.head(torch.cat([x, self.up(self.middle(x).relu())], dim=1))


def multilabel():
    x = torch.randn(SIZE, 4)
    return x, (x[:, :3] > 0.3).float(), Module(mlp(3), F.binary_cross_entropy_with_logits)


def regression():
    x = torch.randn(SIZE, 4)
    return x, x.sum(dim=1), Module(mlp(1), lambda out, y: F.mse_loss(out[:, 0], y))


def two_outputs():
    x = torch.randn(SIZE, 4)
    return x, x[:, :2] - x[:, 2:], Module(mlp(2), F.mse_loss)


def tagging():
    x = torch.randint(1, 30, (SIZE, 7))
    x[torch.arange(7) > torch.randint(2, 7, (SIZE, 1))] = 0
    y = (x % 3).where(x > 0, -100)
    y[:, 0] = -100
    net = nn.Sequential(nn.Embedding(30, 8), nn.Linear(8, 3))
    return x, y, Module(net, lambda out, y: F.cross_entropy(out.mT, y))


def segmentation():
    x = torch.randn(SIZE, 1, 8, 6)
    y = (x[:, 0] > 0).long() + (x[:, 0] > 1)
    y[:, 0] = 3  # the pixels that nobody labelled, marked as in CamVid
    return x, y, Module(UNet(3), lambda out, y: F.cross_entropy(out, y, ignore_index=3))


JOBS = {
    multilabel: ("multilabel", "f1"),
    regression: ("regression", "rmse"),
    two_outputs: ("regression", "rmse"),
    tagging: ("tagging", "f1"),
    segmentation: ("segmentation", "miou"),
}
every_job = pytest.mark.parametrize("job", JOBS)


def made(job):
    torch.manual_seed(0)
    return job()


class Oracle:
    def __init__(self, answer):
        self.answer, self.asked = answer, []

    def __call__(self, indices):
        self.asked += indices
        return [self.answer(index) for index in indices]


def run(job, tmp_path=None, *callbacks, selection=None, **data):
    """With a folder, an oracle answers, and the data set's targets are placeholders."""
    x, y, model = made(job)
    own, oracle = y, Oracle(y.__getitem__)
    if tmp_path is not None:
        own = y.clamp(max=0) if job is tagging else torch.zeros_like(y)
        data = {"oracle": oracle, "store": tmp_path / "labels.db"} | data
    data = {"task": JOBS[job][0], "batch_size": 4} | data
    found = Run(
        *callbacks,
        model=model,
        data=ActiveDataModule(TensorDataset(x, own), **data),
        selection=selection,
    )
    found.x, found.y, found.oracle = x, y, oracle
    return found


def assert_trained_on_the_answers(found):
    labels = found.data.labels
    assert all(np.array_equal(label, found.y[index]) for index, label in labels.items())
    indices = set()
    for x, y in found.model.seen:
        index = int((found.x == x).flatten(1).all(dim=1).nonzero())
        assert y.dtype == found.y.dtype
        assert torch.equal(y, found.y[index])
        indices.add(index)
    assert indices == set(labels)


@every_job
def test_an_oracle_and_a_simulation_make_the_same_run(job, tmp_path):
    simulated, asked = run(job).fit(), run(job, tmp_path).fit()
    assert asked.counts == [6, 12, 18]
    assert asked.oracle.asked == asked.data.labeled_indices == simulated.data.labeled_indices
    for found in (simulated, asked):
        assert_trained_on_the_answers(found)


@every_job
def test_a_checkpoint_and_a_store_resume_without_asking_again(job, tmp_path):
    whole = run(job).fit()
    saver = ModelCheckpoint(tmp_path, save_last=True)
    first = run(job, tmp_path, saver, selection={"budget": 12}).fit()
    second = run(job, tmp_path).fit(ckpt_path=tmp_path / "last.ckpt")
    assert first.oracle.asked + second.oracle.asked == whole.data.labeled_indices
    third = run(job, tmp_path).fit()
    assert third.oracle.asked == []
    assert_trained_on_the_answers(third)


@every_job
def test_picks_come_from_the_candidates_and_resume_alike(job, tmp_path, monkeypatch):
    def fit(budget, *callbacks, folder=tmp_path, **options):
        selection = {"budget": budget, "candidates": 10}
        return run(job, folder, *callbacks, selection=selection).fit(**options)

    offered, pick = [], selectors.KernelMaxiMin._pick

    def noting(selector, pool, *others):
        offered.append(len(pool.unlabeled))
        return pick(selector, pool, *others)

    monkeypatch.setattr(selectors.KernelMaxiMin, "_pick", noting)
    whole = fit(18, folder=None)
    assert offered == [10, 10, 10]
    first = fit(12, ModelCheckpoint(tmp_path, save_last=True))
    second = fit(18, ckpt_path=tmp_path / "last.ckpt")
    assert first.oracle.asked + second.oracle.asked == whole.data.labeled_indices
    assert_trained_on_the_answers(second)


@pytest.mark.parametrize("candidates", [None, 8])
@every_job
def test_the_audit_measures_the_task_s_own_metric(job, candidates):
    found = run(job, selection={"budget": 22, "audit": 10, "candidates": candidates}).fit()
    trained = [index for record in found.selection.history for index in record.queried]
    audit = [index for index in found.data.labels if index not in trained]
    out, y = found.model(found.x[audit]).detach(), found.y[audit]
    if job is multilabel:
        expected = 2 * ((out > 0) * y).sum() / ((out > 0).sum() + y.sum())
    elif job is tagging:  # without an `O`, each word is a span, and F1 is the accuracy
        expected = (out.argmax(dim=2) == y)[y >= 0].float().mean()
    elif job is segmentation:
        a, b = out.argmax(dim=1)[y < 3], y[y < 3]
        expected = np.mean(
            [((a == k) & (b == k)).sum() / ((a == k) | (b == k)).sum() for k in range(3)]
        )
    else:
        expected = (out.view_as(y) - y).square().mean().sqrt()
    metrics, name = found.selection.history[-1].metrics, f"estimated_{JOBS[job][1]}"
    assert len(audit) == 10
    assert metrics[name] == pytest.approx(float(expected), rel=1e-5)
    assert metrics[f"{name}_low"] < metrics[name] < metrics[f"{name}_high"]


@pytest.mark.parametrize("selector", ["Margin", "Entropy"])
@pytest.mark.parametrize("job", [multilabel, tagging, segmentation])
def test_uncertainty_selectors_pick_the_least_sure(job, selector):
    def fit(budget):
        chosen = ActiveLearning(getattr(selectors, selector)(), budget=budget, query_size=6, seed=0)
        return run(job, selection=chosen).fit()

    before, picks = fit(6), fit(12).selection.history[1].queried
    out = before.model(before.x).detach()
    p = torch.stack([out.sigmoid(), (-out).sigmoid()], 2) if job is multilabel else None
    p = out.softmax(2) if job is tagging else p
    p = out.softmax(1).flatten(2).mT if job is segmentation else p
    unsure = 1 + p.topk(2).values.diff()[..., 0] if selector == "Margin" else -(p * p.log()).sum(2)
    counted = before.y >= 0 if job is tagging else torch.ones_like(unsure)
    scores = (unsure * counted).sum(1) / counted.sum(1)
    scores = unsure.amax(1) if (job, selector) == (multilabel, "Margin") else scores
    scores[before.data.labeled_indices] = -1
    assert picks == scores.topk(6).indices.tolist()


@pytest.mark.parametrize("selector", [selectors.Random(), selectors.CoreSet()], ids=repr)
@pytest.mark.parametrize("job", [regression, segmentation])
def test_selectors_that_need_no_doubt_apply_to_every_task(job, selector):
    found = run(job, selection=ActiveLearning(selector, budget=8, query_size=4)).fit()
    assert found.counts == [4, 8]


@pytest.mark.parametrize(
    ("job", "selection", "message"),
    [
        (regression, ActiveLearning(selectors.Margin(), budget=8, query_size=4), "Margin"),
        (multilabel, ActiveLearning(selectors.Badge(), budget=8, query_size=4), "Badge"),
        (tagging, MaxiMinSelection(budget=8, query_size=4, head="relu"), "ReLUMaxiMin"),
        (tagging, MaxiMinSelection(budget=8, query_size=4, score="norm"), "score='norm'"),
        (multilabel, {"pseudo_labels": True}, "pseudo_labels"),
        (segmentation, {"relabel": True}, "relabel"),
        (regression, {"prior": torch.ones(SIZE, 2)}, "prior"),
    ],
)
def test_what_does_not_apply_is_refused_at_the_start(job, selection, message, tmp_path):
    found = run(job, tmp_path, selection=selection)
    with pytest.raises(ValueError, match=f"{message}.*task='{JOBS[job][0]}'"):
        found.fit()
    assert found.oracle.asked == []


@pytest.mark.parametrize("targets", ["own", "placeholders", "none"])
@every_job
def test_the_default_task_names_the_right_one_before_any_label_is_bought(job, targets, tmp_path):
    x, y, model = made(job)
    if job is regression:
        model.loss = nn.MSELoss()  # a loss is looked for only where the module's code names one
    model.loss = {multilabel: nn.BCEWithLogitsLoss(), two_outputs: nn.MSELoss()}.get(
        job, model.loss
    )
    train = {"own": TensorDataset(x, y), "placeholders": TensorDataset(x, 0 * y), "none": list(x)}
    oracle = Oracle(y.__getitem__)
    with pytest.raises(ValueError, match=f"task='{JOBS[job][0]}'"):
        Run(
            model=model, data={"train": train[targets], "oracle": oracle, "store": tmp_path / "s"}
        ).fit()
    assert oracle.asked == []


@every_job
def test_examples_need_no_placeholder(job, tmp_path):
    found = run(job, tmp_path)
    options = {"task": JOBS[job][0], "oracle": found.oracle, "store": tmp_path / "bare.db"}
    found.data = ActiveDataModule(list(found.x), **options)
    assert_trained_on_the_answers(found.fit())


@pytest.mark.parametrize(
    ("job", "bad", "message"),
    [
        (multilabel, [0.0, 0.5, 1.0], "not a multi-hot vector"),
        (multilabel, ["7"], "'7' is not a class"),
        (regression, float("nan"), "nan is not a finite number"),
        (two_outputs, [1.0], "1 numbers, and the model has 2 outputs"),
        (tagging, [0] * 9, "9 tags for"),
        (tagging, [-100, 5, 0, 0, 0, 0, 0], "5 is not a class"),
        (segmentation, np.zeros((6, 8), int), "size 6×8, and must have 8×6"),
        (segmentation, np.full((8, 6), 4), "holds 4, which is not a class"),
    ],
)
def test_a_bad_answer_is_named_and_the_others_are_kept(job, bad, message, tmp_path):
    found = run(job, tmp_path)
    oracle = found.oracle
    oracle.answer = lambda index: bad if index == oracle.asked[2] else found.y[index]
    with pytest.raises(ValueError, match=message):
        found.fit()
    with Ledger.of_store(tmp_path / "labels.db", "read") as stored:
        assert set(stored.values()) == {str(i) for i in oracle.asked if i != oracle.asked[2]}


def test_an_empty_set_is_an_answer_and_none_a_skip(tmp_path):
    found = run(
        multilabel, tmp_path, classes=["a", "b", "c"], labeled={0: [], 1: None, 2: {"c", "a"}}
    )
    found.oracle.answer = lambda index: [[], ["b"], "a|b"][index % 3]
    labels = found.fit().data.labels
    assert found.data.skipped_indices == [1]
    assert (labels.pop(0), labels.pop(2)) == ([0, 0, 0], [1, 0, 1])
    assert labels == {i: [[0, 0, 0], [0, 1, 0], [1, 1, 0]][i % 3] for i in found.oracle.asked}


def test_whole_number_placeholders_do_not_round_a_regression_s_answers(tmp_path):
    found = run(regression, tmp_path)
    options = {"task": "regression", "oracle": found.oracle, "store": tmp_path / "other.db"}
    found.data = ActiveDataModule([(x, 0) for x in found.x], **options)
    assert_trained_on_the_answers(found.fit())


def test_a_regressor_may_rescale_its_head(tmp_path):
    class Rescaled(Module):
        def forward(self, x):
            return 100 + 0.5 * self.net(x)

    found = run(regression, tmp_path, selection={"budget": 6, "query_size": 3})
    found.model = Rescaled(found.model.net, found.model.loss)
    found.fit()
    with Ledger.of_store(tmp_path / "labels.db", "read") as stored:
        assert stored.records.questions[-1].guess[0] == pytest.approx(100, abs=5)


class HuggingFace(LightningModule):
    def __init__(self, model):
        super().__init__()
        self.model, self.seen = model, []

    def training_step(self, batch, batch_idx):
        self.seen += zip(batch["input_ids"].tolist(), batch["labels"].tolist(), strict=True)
        return self.model(**batch).loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    transformers = pytest.importorskip("transformers")
    pieces = "[PAD] [UNK] [CLS] [SEP] [MASK] fly to from new york bei ##jing oslo now , ' s"
    folder = tmp_path_factory.mktemp("bert")
    (folder / "vocab.txt").write_text(pieces.replace(" ", "\n"))
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.BertConfig(vocab_size=20, intermediate_size=8, num_labels=3, **sizes)
    return transformers, transformers.BertTokenizerFast.from_pretrained(folder), config


@pytest.mark.parametrize("form", ["words", "spans"])
def test_words_and_spans_land_on_the_first_pieces_of_a_real_tokenizer(bert, form, tmp_path):
    transformers, tokenizer, config = bert
    texts = [
        "fly to beijing now",
        "new york's",
        "beijing, oslo",
        "from beijing to new york now oslo",
    ]
    words = ["O O B-city O", "B-city I-city", "B-city B-city", "O B-city O B-city I-city O B-city"]
    spans = [[(7, 14)], [(0, 10)], [(0, 7), (9, 13)], [(5, 12), (16, 24), (29, 33)]]
    expected = [
        [-100, 0, 0, 1, -100, 0, -100],
        [-100, 1, 2, -100, -100, -100],
        [-100, 1, -100, -100, 1, -100],
        [-100, 0, 1, -100, 0, 1, 2, -100],  # cut short
    ]
    train = []
    for text in texts:
        pieces = tokenizer(text.split(), is_split_into_words=True, truncation=True, max_length=8)
        ids = pieces.word_ids()
        blank = [0 if w not in (None, ids[at - 1]) else -100 for at, w in enumerate(ids)]
        train.append({**pieces, "labels": blank, "text": text})
    pad = transformers.DataCollatorForTokenClassification(tokenizer)

    def collate(examples):  # it sorts, so the rows have to be tracked
        ordered = sorted(examples, key=lambda example: len(example["labels"]))
        return pad([{k: v for k, v in example.items() if k != "text"} for example in ordered])

    answers = {"words": words, "spans": [[(*span, "city") for span in each] for each in spans]}
    data = ActiveDataModule(
        train,
        task="tagging",
        classes=["O", "B-city", "I-city"],
        oracle=Oracle(answers[form].__getitem__),
        store=tmp_path / "labels.db",
        collate_fn=collate,
    )
    model = HuggingFace(transformers.BertForTokenClassification(config))
    Run(model=model, data=data, selection={"budget": 4, "query_size": 2}).fit()
    assert data.labels == dict(enumerate(expected))
    padded = [tags + [-100] * (8 - len(tags)) for tags in expected]
    assert sorted(tags for _, tags in model.seen[-4:]) == sorted(padded)
    with Ledger.of_store(tmp_path / "labels.db", "read") as stored:
        assert {id_: stored.task.format(v) for id_, v in stored.values().items()} == {
            str(index): tags for index, tags in enumerate(words)
        }
        last = stored.records.questions[-1]
        assert len(last.guess) == sum(tag >= 0 for tag in expected[int(last.id)])


def test_a_hugging_face_model_for_multi_label(bert):
    transformers, tokenizer, config = bert
    texts = [f"fly {a} {b}" for a in ("to", "from") for b in ("oslo", "beijing", "new york")]
    train = [
        {**tokenizer(t), "labels": [float(w in t) for w in ("to", "oslo", "new")]} for t in texts
    ]
    collate = transformers.DataCollatorWithPadding(tokenizer)
    model = HuggingFace(transformers.BertForSequenceClassification(config))
    data = ActiveDataModule(train, task="multilabel", collate_fn=collate)
    Run(model=model, data=data, selection={"budget": 4, "query_size": 2}).fit()
    assert data.labels == {index: train[index]["labels"] for index in data.labeled_indices}
    assert sorted(y for _, y in model.seen[-4:]) == sorted(data.labels.values())


@pytest.mark.parametrize("kind", ["with an auxiliary head", "with two heads summed"])
def test_torchvision_s_segmentation_models(kind):
    from torchvision.models._utils import IntermediateLayerGetter
    from torchvision.models.segmentation import FCN, LRASPP, fcn

    torch.manual_seed(0)
    stages = nn.Sequential(nn.Conv2d(1, 8, 3, 2, 1), nn.Conv2d(8, 8, 3, 2, 1))
    if kind == "with an auxiliary head":
        backbone = IntermediateLayerGetter(stages, {"0": "aux", "1": "out"})
        net = FCN(backbone, fcn.FCNHead(8, 3), fcn.FCNHead(8, 3))
    else:
        net = LRASPP(IntermediateLayerGetter(stages, {"0": "low", "1": "high"}), 8, 8, 3, 4)
    found = run(segmentation, selection={"budget": 16, "audit": 10})
    found.model = Module(net, lambda out, y: F.cross_entropy(out["out"], y, ignore_index=3))
    record = found.fit().selection.history[-1]
    audit = [index for index in found.data.labels if index not in record.queried]
    y = found.y[audit]
    a, b = net.eval()(found.x[audit])["out"].argmax(dim=1)[y < 3], y[y < 3]
    ious = [((a == k) & (b == k)).sum() / ((a == k) | (b == k)).sum() for k in range(3)]
    assert record.metrics["estimated_miou"] == pytest.approx(np.mean(ious))


def test_a_binary_mask_in_black_and_white_trains_one_channel(tmp_path):
    found = run(segmentation, tmp_path)
    found.model = Module(UNet(1), F.binary_cross_entropy_with_logits)
    oracle = Oracle(lambda index: 255 * (found.x[index, 0] > 0).numpy().astype(np.uint8))
    options = {"task": "segmentation", "oracle": oracle, "store": tmp_path / "other.db"}
    found.data = ActiveDataModule(TensorDataset(found.x, 0 * found.x), **options)
    assert len(found.fit().model.seen) == 72
    assert all(torch.equal(y, (x > 0).float()) for x, y in found.model.seen)


class Flipped(TensorDataset):
    def __getitem__(self, index):
        x, y = super().__getitem__(index)
        return (x.flip(-1), y.flip(-1)) if torch.rand(()) < 0.5 else (x, y)


def test_masks_are_never_trained_on_beside_an_image_that_has_moved():
    found = run(segmentation)
    train, plain = Flipped(found.x, found.y), TensorDataset(found.x, found.y)
    with pytest.raises(ValueError, match="would not move with them"):
        ActiveDataModule(train, task="segmentation", oracle=found.oracle)
    found.data = ActiveDataModule(train, task="segmentation", query_view=plain)
    assert all(np.array_equal(m, found.y[i]) for i, m in found.fit().data.labels.items())
    assert all(torch.equal(y[1:] > 0, x[0, 1:] > 0) for x, y in found.model.seen)
