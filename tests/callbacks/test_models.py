"""Other people's models: the head is found, or the error shows how to pass `embed`."""

import pytest
import torch
import torchvision
from lightning.pytorch import LightningModule
from torch import nn
from torch.nn import functional as F
from torch.utils.data import StackDataset, TensorDataset
from torchmetrics.classification import MulticlassAccuracy

from al_lightning import ActiveLearning
from al_lightning.selectors import Margin
from tests.kit import Net, Oracle, Run, blobs, module


class Spy(Margin):
    def select(self, pool, count, *, generator=None):
        self._pool = pool
        return super().select(pool, count, generator=generator)


def first_pool(model, train, *, embed=None, **data):
    """What the selector is given, by a model that training leaves as it is."""
    spy = Spy()
    selection = ActiveLearning(spy, budget=4, query_size=4, embed=embed)
    assert Run(model=model, data=module(train, **data), selection=selection).fit().counts == [4]
    return spy._pool


class Still(LightningModule):
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.0)


class Around(Still):
    def __init__(self, net):
        super().__init__()
        self.net = net.eval()

    def forward(self, x):
        return self.net(x)

    def training_step(self, batch):
        output = self(batch[0])
        return F.cross_entropy(output[0] if isinstance(output, tuple) else output, batch[1])


def pictures(side=32):
    return TensorDataset(torch.rand(8, 3, side, side), torch.arange(8) % 3)


def timm_model(name, **options):
    return pytest.importorskip("timm").create_model(name, num_classes=3, **options)


@pytest.mark.parametrize(
    ("build", "width"),
    [
        (lambda: torchvision.models.shufflenet_v2_x0_5(num_classes=3), 1024),
        (lambda: torchvision.models.VisionTransformer(32, 16, 1, 2, 8, 8, num_classes=3), 8),
        (lambda: timm_model("test_resnet"), 96),
        (lambda: timm_model("test_vit", img_size=32, depth=1), 64),
    ],
)
def test_image_classifiers(build, width):
    model, train = Around(build()), pictures()
    pool = first_pool(model, train)
    assert pool.features.shape == (8, width)
    torch.testing.assert_close(pool.logits, model(train.tensors[0]))


@pytest.mark.parametrize("has_forward", [True, False])
def test_a_hugging_face_classifier_with_its_own_collate(has_forward):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=20, intermediate_size=8, num_labels=3, **sizes)

    class Text(Still):
        def __init__(self):
            super().__init__()
            self.net = transformers.BertForSequenceClassification(config).eval()

        def training_step(self, batch):
            return self.net(**batch).loss

    class WithForward(Text):
        def forward(self, **inputs):
            return self.net(**inputs)

    def collate(examples):
        return transformers.BatchEncoding(torch.utils.data.default_collate(examples))

    tokens = torch.randint(20, (8, 5))
    train = StackDataset(input_ids=tokens, attention_mask=torch.ones_like(tokens))
    model = WithForward() if has_forward else Text()
    pool = first_pool(model, train, oracle=Oracle(), collate_fn=collate)
    torch.testing.assert_close(pool.logits, model.net(tokens).logits)


def test_a_module_without_forward_leaves_its_metrics_alone():
    class Steps(Still):
        def __init__(self):
            super().__init__()
            self.net, self.accuracy = Net(), MulticlassAccuracy(3)

        def training_step(self, batch):
            return F.cross_entropy(self.net(2 * batch[0]), batch[1])

        def validation_step(self, batch, batch_idx):
            self.log("accuracy", self.accuracy(self.net(2 * batch[0]), batch[1]))

    model = Steps()
    pool = first_pool(model, blobs(8))
    torch.testing.assert_close(pool.logits, model.net(2 * blobs(8).tensors[0]))
    assert model.accuracy.update_count == 0


@pytest.mark.parametrize("squeeze", [True, False])
def test_one_logit_means_two_classes(squeeze):
    class Binary(Around):
        def forward(self, x):
            return self.net(x).squeeze(1) if squeeze else self.net(x)

        def training_step(self, batch):
            return F.binary_cross_entropy_with_logits(self(batch[0]), batch[1])

    targets = (torch.arange(8) % 2).float()
    train = TensorDataset(torch.randn(8, 2), targets if squeeze else targets[:, None])
    model = Binary(nn.Linear(2, 1))
    pool = first_pool(model, train)
    expected = model.net(train.tensors[0]).sigmoid().squeeze(1)
    torch.testing.assert_close(pool.logits.softmax(dim=1)[:, 1], expected)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda logits: logits.log_softmax(dim=1),
        lambda logits: (logits, None),
        lambda logits: {"logits": logits},
    ],
)
def test_forms_of_output(wrap):
    class Wrapped(Around):
        def forward(self, x):
            return wrap(self.net(x))

        def training_step(self, batch):
            return F.cross_entropy(self.net(batch[0]), batch[1])

    model = Wrapped(Net())
    torch.testing.assert_close(first_pool(model, blobs(8)).logits, model.net(blobs(8).tensors[0]))


class Functional(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.weight = nn.Linear(3 * 32 * 32, 3), nn.Parameter(torch.randn(3, 3))

    def forward(self, x):
        return F.linear(self.body(x.flatten(1)), self.weight)


class Auxiliary(Functional):
    def __init__(self):
        super().__init__()
        self.extra = nn.Linear(3, 3)

    def forward(self, x):
        return self.body(x.flatten(1)), self.extra(x.flatten(1)[:, :3])


class PerToken(nn.Linear):
    def forward(self, x):
        return super().forward(x.flatten(1, 2))


@pytest.mark.parametrize(
    "build",
    [
        lambda: torchvision.models.squeezenet1_1(num_classes=3),
        lambda: timm_model("deit_tiny_distilled_patch16_224", img_size=32, depth=1),
        lambda: torch.jit.script(nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, 3))),
        Functional,
        Auxiliary,
        lambda: PerToken(32, 3),
    ],
)
def test_a_head_that_cannot_be_found_costs_no_label(build):
    oracle = Oracle()
    with pytest.raises(ValueError, match=r"(?s)Can't find the model's.*def embed\(module, batch\)"):
        first_pool(Around(build()), pictures(), oracle=oracle)
    assert oracle.asked == []


def test_embed_serves_for_the_rest():
    def embed(model, batch):
        return model.net.body(batch[0].flatten(1)), model(batch[0])

    model, train = Around(Functional()), pictures()
    pool = first_pool(model, train, embed=embed)
    torch.testing.assert_close((pool.features, pool.logits), embed(model, train.tensors))
    with pytest.raises(ValueError, match=r"`embed` must return \(features, logits\)"):
        first_pool(model, train, embed=lambda model, batch: model(batch[0]))


class LowRank(nn.Module):
    def __init__(self):
        super().__init__()
        self.base, self.down, self.up = nn.Linear(5, 3), nn.Linear(5, 2), nn.Linear(2, 3)

    def forward(self, x):
        return self.base(x) + self.up(self.down(x))


def adapted(kind, **options):
    peft = pytest.importorskip("peft")
    config = getattr(peft, kind)(target_modules=["1"], **options)
    return peft.get_peft_model(nn.Sequential(nn.Tanh(), nn.Linear(5, 3)), config)


@pytest.mark.parametrize("has_forward", [True, False])
@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.Sequential(nn.Tanh(), LowRank()),
        lambda: adapted("LoraConfig", r=2),
        lambda: adapted("LoraConfig", r=3, init_lora_weights=False, use_dora=True),
        lambda: adapted("IA3Config", feedforward_modules=[], init_ia3_weights=False),
    ],
)
def test_an_adapter_around_the_head_is_part_of_it(build, has_forward):
    class Steps(Still):
        def __init__(self, net):
            super().__init__()
            self.net = net.eval()

        def training_step(self, batch):
            return F.cross_entropy(self.net(batch[0]), batch[1])

    model, inputs = (Around if has_forward else Steps)(build()), blobs(8).tensors[0]
    pool = first_pool(model, blobs(8))
    torch.testing.assert_close((pool.features, pool.logits), (inputs.tanh(), model.net(inputs)))


def test_a_projection_that_runs_after_the_head_is_not_taken_for_it():
    class Contrastive(Still):
        def __init__(self):
            super().__init__()
            self.head, self.projection = nn.Linear(5, 3), nn.Linear(5, 3)

        def training_step(self, batch):
            logits, projected = self.head(batch[0]), self.projection(batch[0])
            return F.cross_entropy(logits, batch[1].long()) + projected.square().mean()

    model = Contrastive()
    torch.testing.assert_close(first_pool(model, blobs(8)).logits, model.head(blobs(8).tensors[0]))


@pytest.mark.parametrize(("family", "side"), [("GPT2", "right"), ("Llama", "left")])
def test_a_decoder_s_classifier_gives_its_last_real_token(family, side):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = getattr(transformers, f"{family}Config")(
        vocab_size=20, intermediate_size=8, num_labels=3, pad_token_id=0, **sizes
    )

    class Text(Still):
        def __init__(self):
            super().__init__()
            self.net = getattr(transformers, f"{family}ForSequenceClassification")(config).eval()

        def training_step(self, batch):
            return self.net(**batch).loss

    lengths = 2 + torch.arange(8) % 4
    mask = (torch.arange(5) < lengths[:, None]).long().flip([1] if side == "left" else [])
    inputs = {"input_ids": torch.randint(1, 20, (8, 5)) * mask, "attention_mask": mask}
    model = Text()
    pool = first_pool(model, StackDataset(**inputs), oracle=Oracle())
    output = model.net(**inputs, output_hidden_states=True)
    last = output.hidden_states[-1][torch.arange(8), lengths - 1 if side == "right" else -1]
    torch.testing.assert_close((pool.features, pool.logits), (last, output.logits))
