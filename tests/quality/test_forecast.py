import pytest

from al_lightning.quality.audit import Estimate
from al_lightning.quality.forecast import forecast


def power_law(exponent, labels=(50, 100, 150, 200)):
    return [(n, 1 - 0.3 * (n / 50) ** -exponent) for n in labels]


@pytest.mark.parametrize("exponent", [0, 0.1, 0.3, 0.5, 0.8])
def test_the_range_holds_the_next_point_of_a_power_law(exponent):
    found = forecast(power_law(exponent), num_classes=10)
    [(labels, accuracy)] = power_law(exponent, [400])
    assert found.labels == labels
    assert found.low < accuracy < found.high < found.low + 0.1


def test_the_interval_of_an_estimate_widens_the_range():
    curve = power_law(0.3)
    value = curve[-1][1]
    exact = forecast(curve, num_classes=10)
    rough = forecast(curve, num_classes=10, estimate=Estimate(value, 0.73, 0.86, 80, 100))
    assert rough.low < exact.low < exact.high < rough.high
    tiny = forecast(curve, num_classes=10, estimate=Estimate(value, 0.5, 0.95, 8, 10))
    assert 0 <= tiny.low < rough.low < rough.high < tiny.high < 1


@pytest.mark.parametrize(
    ("curve", "classes"),
    [
        ([], 10),
        (power_law(0.3)[1:], 10),
        (power_law(0.3, [170, 180, 190, 200]), 10),
        (power_law(0.3), 150),
        (power_law(0.3, [500, 1000, 1500, 2000]), 2),
        (power_law(-0.3), 10),
        (power_law(2), 10),
        ([(50, 0.9), (100, 1.0), (150, 0.95), (200, 0.96)], 10),
        ([(n, float("nan")) for n in (50, 100, 150, 200)], 10),
    ],
)
def test_there_is_none_for_curves_unlike_those_tested(curve, classes):
    assert forecast(curve, num_classes=classes) is None
