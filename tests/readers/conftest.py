import numpy as np
import pytest


@pytest.fixture
def frames():
    """A crack that grows to the right, off centre on a grid that is not square, so that any flip shows."""
    rows, cols = np.indices((36, 48))
    tips = np.arange(10, 34, 2)[:, None, None]
    distance = np.hypot(rows - 9, np.maximum(cols - tips, 0))
    return (np.rint(255 * np.exp(-distance / 1.5)) / 255).astype(np.float32)
