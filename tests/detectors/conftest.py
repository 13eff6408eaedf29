import pytest

from qa_node.dce.breasts import cut_breasts
from qa_node.dce.scan import scan_of_pair
from qa_node.pipeline.detector_inputs import crop_of
from tests.support.phantoms import phases


@pytest.fixture(scope="session")
def crops():
    """Train, validation and held-out crops, from different phantom patients."""
    every = [crop_of(breast) for seed in range(8) for breast in cut_breasts(scan_of_pair(*phases(seed, 2)))]
    return every[:8], every[8:12], every[12:]
