import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from qa_node.quality.registration import box_mean


@settings(max_examples=30)
@given(st.tuples(*[st.integers(1, 40)] * 3), st.sampled_from([3, 5, 9]), st.integers(1, 2), st.booleans())
def test_it_is_the_mean_over_the_part_of_the_cube_that_lies_in_the_image(shape, width, times, is_mask):
    image = np.random.default_rng(0).random(shape, np.float32).T
    image = image > 0.9 if is_mask else image
    expected, share_inside = image.astype(float), ndimage.uniform_filter(np.ones(image.shape), width, mode="constant")
    for _ in range(times):
        expected = ndimage.uniform_filter(expected, width, mode="constant") / share_inside
    assert np.allclose(box_mean(image, width, times), expected, atol=1e-6)
