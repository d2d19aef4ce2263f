import pytest

from envforge.hardware.drivers import cuda_of_driver, first_driver
from envforge.model.release import Release


@pytest.mark.parametrize(
    ("driver", "cuda"),
    [
        ("535.104.05", "12.2"),
        ("535", "12.2"),
        ("R470", "11.4"),
        ("550.40.07", "12.4"),  # a beta, before the toolkit's own driver
        ("552.22", "12.4"),  # Windows
        ("580.65.06", "13.0"),
        ("375.26", "8.0"),
    ],
)
def test_cuda_of_driver(driver, cuda):
    assert str(cuda_of_driver(driver)) == cuda


def test_first_driver():
    assert first_driver(Release(13, 0)) == "580.65.06"
    assert first_driver(Release(11, 9)) == "525.60.13"
    assert first_driver(Release(19, 0)) is None
