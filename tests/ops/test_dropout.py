import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mxnet import nd

from gluon_mp.ops.dropout import Noise, noise_keys
from gluon_mp.ops.kernels import PLAIN

ROWS, TIME, UNITS = 64, 32, 64
# Of a correlation between two independent samples of this size, about five deviations.
CHANCE = 5 / (ROWS * TIME * UNITS) ** 0.5


def masks(sites=1, seed=0, update=0, places=range(ROWS), time=TIME, rate=0.3, ops=PLAIN):
    noise = Noise(*map(nd.array, noise_keys(seed, update, np.array(places), time + 3)))
    ones = nd.ones((len(places), time, UNITS))
    return np.array(
        [ops.drop_and_add(ones, noise.mask(rate, UNITS)).asnumpy() for _ in range(sites)]
    )


def correlation(first, second):
    return abs(np.corrcoef(first.ravel(), second.ravel())[0, 1])


@pytest.mark.parametrize("rate", [0.05, 0.1, 0.5, 0.9])
def test_the_keep_rate_and_the_mean_hold_for_every_channel(kernels, rate):
    found = masks(sites=8, rate=rate, ops=kernels).reshape(-1, UNITS)
    deviation = (rate * (1 - rate) / len(found)) ** 0.5
    assert np.unique(found) == pytest.approx([0, 1 / (1 - rate)], rel=2e-3)
    assert (found == 0).mean() == pytest.approx(rate, abs=5 * deviation / UNITS**0.5)
    assert (found == 0).mean(axis=0) == pytest.approx([rate] * UNITS, abs=5 * deviation)


def test_no_two_sites_updates_seeds_rows_positions_or_channels_are_correlated():
    first, *later = masks(sites=6)
    others = [*later, *masks(update=1), *masks(update=2), *masks(seed=1), *masks(seed=1, update=1)]
    others += [np.roll(first, shift, axis) for axis in range(3) for shift in (1, 2, 7)]
    others.append(np.roll(later[0], 1, axis=0))
    assert max(correlation(first, other) for other in others) < CHANCE


def test_tokens_that_share_a_mask_at_one_site_do_not_at_the_next():
    first, second = (site.reshape(-1, UNITS) for site in masks(sites=2))
    distinct = len(np.unique(first, axis=0))
    assert distinct < len(first) - 100
    assert len(np.unique(np.hstack([first, second]), axis=0)) >= len(first) - 2


@settings(max_examples=15)
@given(st.lists(st.integers(0, ROWS - 1), min_size=1, max_size=5), st.integers(1, TIME))
def test_a_mask_ignores_the_other_rows_and_the_padding(places, time):
    whole = masks(sites=2)[:, places, :time]
    np.testing.assert_array_equal(masks(sites=2, places=places, time=time), whole)


def test_attention_has_a_mask_for_each_head_whatever_the_padding(kernels):
    def weights(time, heads=4):
        """Equal scores, and values that copy each key's weight to a channel of its own."""
        noise = Noise(*map(nd.array, noise_keys(0, 0, np.arange(ROWS), time)))
        zeros = nd.zeros((ROWS, time, heads * TIME))
        values = nd.array(np.tile(np.eye(time, TIME), (ROWS, 1, heads)))
        lengths, mask = nd.full(ROWS, 20, dtype="int32"), noise.mask(0.3, TIME, heads)
        found = kernels.attention(zeros, zeros, values, lengths, mask, heads=heads, units=4 * TIME)
        return found.asnumpy().reshape(ROWS, time, heads, TIME)[:, :20, :, :20]

    found = weights(TIME)
    np.testing.assert_allclose(weights(20), found, rtol=1e-6)
    assert (found == 0).mean() == pytest.approx(0.3, abs=0.01)
    assert max(correlation(found[:, :, 0], found[:, :, head]) for head in (1, 2, 3)) < 0.03
