import pytest
import torch


@pytest.fixture
def caller_allows_tf32():
    """As many notebooks do."""
    torch.backends.cuda.matmul.allow_tf32 = True
    yield
    torch.backends.cuda.matmul.allow_tf32 = False
