"""`Bald`, with the passes that the callback runs for it."""

import pytest
import torch
from scipy.stats import entropy
from torch import nn

from al_lightning import ActiveLearning
from al_lightning.features.dropout import Dropout
from al_lightning.selectors import Bald, Pool
from tests.kit import Net, Oracle, Run, blobs


class InHead(Net):
    def __init__(self):
        super().__init__()
        self.dropout, self.rows = nn.Dropout(0.3), 0
        self.hidden = nn.Sequential(nn.Linear(8, 8), nn.ReLU(inplace=True))

    def features(self, x):
        self.rows += 0 if self.training else len(x)
        return self.body(x[:, :4])

    def forward(self, x):
        return self.head(self.dropout(self.hidden(self.dropout(self.features(x)))))


class Skipping(InHead):
    def forward(self, x):
        features = self.features(x)
        return self.head(features + self.hidden(self.dropout(features)))


class Channels(InHead):
    def __init__(self):
        super().__init__()
        self.hidden = nn.Sequential(nn.Unflatten(1, (2, 2, 2)), nn.Dropout2d(), nn.Flatten())

    def forward(self, x):
        return self.head(self.hidden(self.features(x)))


class Frozen(InHead):
    def setup(self, stage):
        self.body.requires_grad_(False)


class Noting(Bald):
    def select(self, pool, count, *, generator=None):
        self._pool, self._state = pool, {k: v.clone() for k, v in self._model.state_dict().items()}
        return super().select(pool, count, generator=generator)


def fitted(model, passes, **data):
    selector = Noting(dropout_passes=passes)
    selector._model = model
    selection = ActiveLearning(selector, budget=12, query_size=6, seed=0)
    run = Run(model=model, data={"query_batch_size": 90} | data, selection=selection, max_epochs=5)
    run.fit()
    model.load_state_dict(selector._state)
    return run, selector._pool


def test_disagreement_is_the_mutual_information():
    logits = 3 * torch.randn(9, 5, 4, generator=torch.Generator().manual_seed(0)).double()
    logits[0, 0, 0] = -torch.inf
    p = logits.softmax(dim=2).numpy()
    expected = entropy(p.mean(axis=1), axis=1) - entropy(p, axis=2).mean(axis=1)
    assert Bald.disagreement(logits).tolist() == pytest.approx(expected.tolist())


@pytest.mark.parametrize(
    ("kind", "runs"), [(InHead, 2), (Channels, 2), (Frozen, 1), (Skipping, 303)]
)
def test_the_passes_agree_with_torch_s_own_dropout_and_run_only_the_head(kind, runs):
    run, pool = fitted(model := kind(), 300)
    assert model.rows // 90 == runs
    with torch.no_grad():
        x = blobs().tensors[0]
        torch.testing.assert_close(pool.logits, model.eval()(x))
        expected = Bald.disagreement(
            model.train()(x.repeat(2000, 1)).view(2000, 90, 3).movedim(0, 1)
        )
    assert (pool.disagreement - expected).norm() < 0.12 * expected.norm()
    assert abs(pool.disagreement.mean() / expected.mean() - 1) < 0.03
    best = pool.unlabeled[pool.disagreement[pool.unlabeled].topk(6).indices]
    assert run.data.labeled_indices[6:] == best.tolist()


def test_masks_depend_on_neither_the_batch_nor_on_running_only_the_head(monkeypatch):
    torch.manual_seed(0)
    expected = fitted(InHead(), 5)[1].disagreement
    probe = Dropout.probe
    monkeypatch.setattr(Dropout, "probe", lambda *args, **_: probe(*args, may_split=False))
    torch.manual_seed(0)
    found = fitted(InHead(), 5, query_batch_size=7)[1].disagreement
    torch.testing.assert_close(found, expected)


def test_a_model_without_dropout_and_another_task_are_refused_before_a_label_is_bought():
    oracle, selection = Oracle(), ActiveLearning(Bald(), budget=12, query_size=6)
    with pytest.raises(ValueError, match="no such layer runs"):
        Run(model=Net(middle=nn.Dropout(0)), data={"oracle": oracle}, selection=selection).fit()
    with pytest.raises(ValueError, match="does not apply to task='regression'"):
        Run(data={"oracle": oracle, "task": "regression"}, selection=selection).fit()
    assert not oracle.asked


def test_a_pool_of_one_s_own_needs_its_disagreement():
    options = {"labeled": [0], "labels": [0], "num_classes": 2}
    pool = Pool(torch.eye(4), disagreement=torch.tensor([9.0, 1, 3, 2]), **options)
    assert Bald().select(pool, 2).tolist() == [2, 3]
    with pytest.warns(UserWarning, match="no `disagreement`"):
        Bald().select(Pool(torch.eye(4), **options), 2)
    with pytest.raises(ValueError, match="one number for each"):
        Pool(torch.eye(4), disagreement=torch.ones(4, 20), **options)
