import random
import re

import numpy as np
import pytest

from tests.compiling import quickly
from tests.models.references import import_reference


@pytest.fixture
def quick_compilation(request):
    """Tests that change the hue keep the usual code generator.

    dm-pix finds a pixel's greatest channel by `==`. The older generator may compute a channel twice
    with different rounding, and the hue is then wrong.
    """
    with quickly(usual_fusions=bool(re.search("hue|inception|color", request.node.name))):
        yield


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
