import pytest
import torch

from al_lightning.interpolation import relu

FITS = {}


@pytest.fixture
def short_fits(monkeypatch):
    """A ReLU head that is far from converged, for tests of what does not depend on that."""
    for name in ("USUAL", "STIFF", "PLANAR"):
        monkeypatch.setattr(relu, name, getattr(relu, name)._replace(steps=20, refit_steps=5))
    monkeypatch.setattr("al_lightning.selectors.maximin.relu._MAX_RESIDUAL", torch.inf)


@pytest.fixture
def shared_fits(monkeypatch):
    """Fit a ReLU head once for all the tests that give it the same problem and generator."""
    fit = relu.fit

    def remembered(points, targets, *, generator, **options):
        inputs = (points, targets, generator.get_state())
        key = (*(x.numpy().tobytes() for x in inputs), *options.values())
        if key not in FITS:
            FITS[key] = fit(points, targets, generator=generator, **options), generator.get_state()
        generator.set_state(FITS[key][1])
        return FITS[key][0].copy()

    monkeypatch.setattr(relu, "fit", remembered)
