import torch
from torch.nn.functional import normalize
from torch.testing import assert_close

from al_lightning.models.zero_shot import class_texts, name_prior


def test_the_prior_is_a_softmax_of_standardised_cosines():
    features, names = normalize(torch.randn(5000, 8) + 3), normalize(torch.randn(4, 8) + 3)
    cosines = features @ names.T
    cosines = cosines - cosines.mean(dim=0) - cosines.mean(dim=1, keepdim=True) + cosines.mean()
    expected = (2.5 * cosines / cosines.std(correction=0)).softmax(dim=1)
    assert_close(name_prior(features, names), expected, atol=1e-4, rtol=0)


def test_names_that_read_alike_say_nothing():
    features, names = normalize(torch.randn(9, 8)), normalize(torch.ones(4, 8))
    assert_close(name_prior(features, names), torch.full((9, 4), 0.25))


def test_codes_say_nothing_unless_they_are_the_exception():
    assert class_texts(["cat", "B", "3"], {}, for_images=False) is None
    assert class_texts(["猫", "tax_form", "w2"], {}, for_images=False) == ["猫", "tax form", "w2"]
