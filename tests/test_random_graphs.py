"""A quick sample of what scripts/check_graphs.py runs by the thousand."""

from hypothesis import given, note, settings
from hypothesis import strategies as st
from random_trials import Trial


@settings(max_examples=40, derandomize=True, database=None, deadline=None)
@given(seed=st.integers(0, 2**32), steps=st.integers(1, 12))
def test_random_graphs_give_literts_answers(device, seed, steps):
    note(str(trial := Trial(seed, steps, device)))
    trial.check()
