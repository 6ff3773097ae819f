"""The simulated card refuses what a real one refuses, so that passing on it means something."""

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from scripts.gpu_simulator import simulated_cuda
from torchbudget.engines.sums import add_at

REFUSED = {
    "arithmetic": lambda on_card, on_host: on_card + on_host,
    "a list of tensors": lambda on_card, on_host: torch.cat([on_card, on_host]),
    "another card": lambda on_card, on_host: on_card + on_host.to("cuda:1"),
    "a card that is not there": lambda on_card, on_host: on_host.to("cuda:2"),
    "writing to the host": lambda on_card, on_host: on_host[0].add_(on_card[0]),
    "indexing the host": lambda on_card, on_host: on_host[on_card.long()],
    "scattering from the host": lambda on_card, on_host: on_card.__setitem__([0, 1, 2], on_host),
    "NumPy": lambda on_card, on_host: np.asarray([on_card[0]]),
    "an integer product": lambda on_card, on_host: on_card.long() @ on_card.long(),
    "more than there is": lambda on_card, on_host: on_card.new_zeros(2**18),
}


@pytest.mark.parametrize("mistake", REFUSED)
def test_it_refuses(mistake):
    with simulated_cuda(n_cards=2, memory=2**20):
        tensors = torch.ones(3, device="cuda"), torch.ones(3)
        with pytest.raises((RuntimeError, TypeError), match=r"(?i)cuda|device"):
            REFUSED[mistake](*tensors)


def test_results_live_where_cuda_puts_them():
    with simulated_cuda(n_cards=2), torch.cuda.device(1):
        on_host = torch.eye(3)
        x = on_host.cuda()
        stay = [x[1:], x * on_host[0, 0], x[torch.arange(2)], torch.zeros_like(x), x.to(int)]
        stay += [x.new_tensor([1]), on_host.to(x), x.to_sparse().values(), torch.vmap(torch.sum)(x)]
        stay += [torch.as_tensor(on_host, device="cuda"), torch.tensor([1], device=x.device)]
        leave = [on_host, x.cpu(), torch.tensor([x[0, 0]]), torch.zeros_like(x, device="cpu")]
        leave += [on_host.copy_(x), torch.as_tensor(x, device="cpu")]
        assert [str(tensor.device) for tensor in stay] == ["cuda:1"] * len(stay)
        assert [str(tensor.device) for tensor in leave] == ["cpu"] * len(leave)


def test_a_traced_function_stays_on_the_card():
    def function(x):
        return x[torch.arange(2, device="cuda")] + torch.ones(2).to(x.device)

    with simulated_cuda():
        x = torch.ones(3, device="cuda")
        assert make_fx(function)(x)(x).is_cuda


def test_it_counts_operations_waits_and_bytes():
    with simulated_cuda() as counts:
        x = torch.ones(4, 8).cuda()
        gram = x @ x.T + 1
        assert (counts.operations, counts.product_flops) == ({"mm": 1, "add": 1}, 2 * 4 * 8 * 4)
        assert (counts.waits.total(), counts.bytes_to_card) == (1, 128)
        assert gram.tolist()[0][0] == gram[gram > 0].max().item() == 9
        assert (counts.waits.total(), counts.bytes_to_host) == (4, 64)
        del gram
        assert torch.cuda.memory_allocated() == 128 < counts.peak_bytes


def test_sums_that_a_card_leaves_to_chance_are_counted():
    with simulated_cuda() as counts:
        index = torch.tensor([0, 0, 0, 1], device="cuda")
        terms = torch.tensor([0.1, 0.2, 0.3, 0.4], device="cuda")
        terms.new_zeros(2).index_add_(0, index, torch.ones_like(terms))
        terms.new_zeros(2).index_add_(0, index[1:], terms[1:])
        in_order = add_at(terms.new_zeros(2, 2), index.expand(2, 4), terms.expand(2, 4))
        assert not counts.unordered
        by_chance = terms.new_zeros(2).scatter_add_(0, index, terms)
        terms.new_zeros(2).index_add_(0, index, terms)
        assert counts.unordered.total() == 2
        assert in_order.tolist() == [by_chance.tolist()] * 2


def test_ties_can_be_reversed():
    values = torch.tensor([[1.0, 1.0, 0.0]])
    with simulated_cuda(reverses_ties=True):
        on_card = values.cuda()
        assert on_card.topk(1).indices.item() == 1 - values.topk(1).indices.item()
        assert on_card.argsort().tolist() == [[2, 1, 0]]
        assert on_card.argsort(stable=True).tolist() == [[2, 0, 1]]
