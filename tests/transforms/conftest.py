import random

import numpy as np
import pytest

from tests.compiling import quick_compilation  # noqa: F401
from tests.models.references import import_reference


@pytest.fixture
def torch():
    """PyTorch, with the three generators that torchvision and timm draw from seeded."""
    module = import_reference("torch")
    module.manual_seed(0)
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002
    return module


@pytest.fixture
def torchvision(torch):
    """The classes and functions that recipes use."""
    return import_reference("torchvision").transforms


@pytest.fixture
def timm(torch):
    return import_reference("timm").data
