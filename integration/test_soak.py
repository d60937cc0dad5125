"""A short run of `./build.sh soak`."""

import pytest
from soak.run import Soak


@pytest.mark.timeout(500)
def test_with_every_feature_on_nothing_stays_held_and_the_tokens_add_up(lab, tmp_path):
    soak = Soak(lab, tmp_path, seed=1)
    with pytest.raises(AssertionError, match="never exercised"):
        soak.check_end()
    soak.play(15)
    # A slow machine needs longer to come to every feature.
    for _ in range(24):
        if soak.unexercised():
            soak.play(5)
    tokens = soak.check_end()
    assert all(tokens[kind] > 0 for kind in ["input", "cache_read", "cache_write", "output"])
