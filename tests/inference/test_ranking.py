from types import SimpleNamespace

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from gcm_ray.inference.ranking import Top
from gcm_ray.methods.base import Method


@given(
    st.integers(0, 99), st.integers(1, 5), st.integers(1, 5), st.integers(1, 12), st.floats(-3, 3)
)
def test_the_top_classes_are_those_of_one_ranking_with_omega_off_the_seen_side(
    seed, seen, unseen, count, omega
):
    logits = torch.tensor(np.random.default_rng(seed).normal(size=(6, seen + unseen)))
    method = SimpleNamespace(shape=SimpleNamespace(seen=seen))
    top, verdict = Top(count), Method.verdict_from(method, logits)
    columns = {name: column.numpy() for name, column in top.of(method, None, verdict).items()}
    logits[:, :seen] -= omega
    expected = logits.argsort(1, descending=True)[:, :count]
    np.testing.assert_array_equal(top.merged(columns, verdict.margin.numpy() - omega), expected)
