"""AdaptiveMoments' kernel, with its planning, beside the reference."""

import torch

import torchbudget as tb
from tests.gpu.comparing import LENGTH, fail_both, learn_both, pair, rows


def adaptive(d, **settings):
    return list(pair(lambda **where: tb.AdaptiveMoments(d, **settings, **where)))


def test_phases_with_columns_entering_and_leaving_the_table_of_pairs():
    learners = adaptive(35, k=5, n_examples=34 * LENGTH, n_tracked=9)
    learn_both(learners, *rows(34 * LENGTH, 35), cut=20)
    assert (learners[0].slot[0, 9:] >= 0).any()


def test_prices_caps_and_skipped_steps():
    money = {"prices": [0, 0.1, 3, 0.7, 9, 0.1], "budget": [3.2, 0.8], "max_cost": [None, 4]}
    learners = adaptive(6, k=[3, 6], **money, max_attributes=[55 * LENGTH, None])
    order = torch.arange(22 * LENGTH)[None]
    learn_both(learners, *rows(22 * LENGTH, 6), order=order.where(order % 9 > 0, -1))


def test_runs_whose_reads_take_different_tiles():
    learn_both(adaptive(40, k=[33, 1], n_tracked=3), *rows(LENGTH, 40))


def test_a_gap_and_a_huge_value_stop_their_own_runs():
    x, y = rows(3, 2)
    x = torch.stack([x, x, x])
    x[0, 1, 1], x[1, 2, 0] = torch.nan, 1e200
    learners = adaptive(2, seed=range(3))
    fail_both(learners, x, y.expand(3, 3))
    assert learners[0].examples_seen.tolist() == [1, 2, 3]
