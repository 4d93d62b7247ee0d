import pytest
import torch

from tests.devices.imitation import imitated_cuda


@pytest.fixture
def imitated():
    with imitated_cuda():
        yield


@pytest.fixture
def cuda(request):
    """A real GPU if there is one."""
    if not torch.cuda.is_available():
        request.getfixturevalue("imitated")
