import matplotlib as mpl
import matplotlib.pyplot as plt
import pytest


@pytest.fixture(autouse=True)
def _without_a_screen():
    mpl.use("agg")
    plt.close("all")
    yield
    plt.close("all")
