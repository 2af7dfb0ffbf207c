"""The summaries of tokens and pixels, against loops over single items."""

import pytest
import torch

from al_lightning.selectors.task_pool import pixel_uncertainty, summarize_items, word_uncertainty


def items(seed):
    torch.manual_seed(seed)
    features, logits = torch.randn(5, 7, 3), 2 * torch.randn(5, 7, 4)
    where = torch.arange(7) < torch.randint(1, 8, (5, 1))
    features[~where], logits[~where] = torch.nan, torch.nan  # padding must not count
    return features, logits, where


def doubts(logits):
    return torch.stack([1 - p[-1] + p[-2] for p in logits.softmax(dim=1).sort().values])


@pytest.mark.parametrize("seed", range(3))
def test_a_text_s_features_and_weights(seed):
    features, logits, where = items(seed)
    means, figures = summarize_items(features, logits, where, by_doubt=True)
    found = word_uncertainty(figures)
    for row, words in enumerate(where):
        g = doubts(logits[row, words])
        assert torch.allclose(means[row], g @ features[row, words] / g.sum(), atol=1e-4)
        assert torch.allclose(found.doubt[row], g.mean(), atol=1e-4)
        assert torch.allclose(found.weights[row], g.sum(), atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_an_image_s_features_and_weights(seed):
    features, logits, where = items(seed)
    means, figures = summarize_items(features, logits, where, by_doubt=False)
    own = [each[pixels] for each, pixels in zip(logits, where, strict=True)]
    shares = 4 * sum(each.softmax(dim=1).mean(dim=0) for each in own) / len(own)
    g = torch.stack([(doubts(z) * (z.softmax(dim=1) / (shares + 0.05)).sum(1)).mean() for z in own])
    assert torch.allclose(pixel_uncertainty(figures).weights, (g / g.max()) ** 4, atol=1e-4)
    assert torch.allclose(means, features.nanmean(dim=1), atol=1e-4)
