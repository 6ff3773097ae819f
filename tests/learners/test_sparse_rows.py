import pytest
import scipy.sparse
import torch
from torch.nn.functional import normalize

import torchbudget as tb


def sparse_stream(n_rows, d, per_row):
    generator = torch.Generator().manual_seed(0)
    columns = (torch.rand(n_rows, per_row, generator=generator) ** 4 * d).long()
    values = normalize(torch.rand(n_rows, per_row, generator=generator, dtype=torch.float64))
    row_start = torch.arange(n_rows + 1) * per_row
    y = ((columns % 2 - 0.5) * values).sum(1).sign()
    return (values.flatten(), columns.flatten(), row_start), y


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize(
    ("cls", "given"),
    [
        (tb.SS, {"threshold": 0.1, "form": "primal"}),
        (tb.SS, {"threshold": 0.1, "form": "dual"}),
        (tb.SS, {"threshold": 0.1, "kernel": "rbf"}),
        (tb.PAA, {}),
    ],
    ids=str,
)
@pytest.mark.parametrize("library", ["scipy", "torch", "coo"])
def test_sparse_rows_give_what_dense_rows_give(library, cls, given, backend):
    """The rows here are unsorted and repeat columns, as files and hashing leave them."""
    parts, y = sparse_stream(60, 150, 8)
    matrix = scipy.sparse.csr_array(tuple(part.numpy() for part in parts), (60, 150))
    dense = torch.tensor(matrix.toarray())
    sparse = {
        "scipy": lambda: matrix,
        "torch": lambda: torch.sparse_csr_tensor(*parts[::-1], (60, 150), check_invariants=False),
        "coo": dense.to_sparse_coo,
    }[library]()
    expected, actual = (cls(150, backend=backend, **given) for _ in range(2))
    torch.testing.assert_close(
        actual.learn(sparse, y, trace=True), expected.learn(dense, y, trace=True)
    )
    torch.testing.assert_close(actual(sparse), expected(dense))


def test_wide_text_takes_the_dual_form_in_memory_that_follows_the_rows_stored():
    parts, y = sparse_stream(3000, 200_000, 20)
    learner = tb.SS(200_000, rate=0.05)
    learner.learn(scipy.sparse.csr_array(tuple(part.numpy() for part in parts), (3000, 200_000)), y)
    assert 130 <= learner.examples_stored.item() <= 170
    assert sum(buffer.nbytes for buffer in learner.buffers()) < 4e6


def test_one_run_too_large_is_refused_with_its_size():
    assert tb.SS(47_236).state_dict()["factor"].numel() == 0
    with pytest.raises(MemoryError, match=r"17,849\.92 GB"):
        tb.SS(47_236, form="primal", seed=range(1000))


def test_a_kernel_learner_says_why_it_has_no_weight():
    learner = tb.SS(3, kernel="rbf")
    assert not hasattr(learner, "weight")
    with pytest.raises(AttributeError, match="RBF kernel has no weight"):
        _ = learner.weight


def test_attribute_learners_refuse_sparse_rows():
    with pytest.raises(ValueError, match="dense"):
        tb.AER(3).learn(scipy.sparse.eye_array(3), torch.ones(3))
