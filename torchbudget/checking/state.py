"""Promises 3, 5 and 7: the state dict holds everything, is always whole, and knows its learner."""

import copy
import io
import itertools
import random
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from multiprocessing.reduction import ForkingPickler
from pickle import PicklingError
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from torchbudget.checking.subject import (
    Subject,
    assert_close,
    assert_identical,
    expect,
    expect_refusal,
    outcome,
)


def through_a_file(learner: Any) -> dict[str, Tensor]:
    return safetensors.torch.load(safetensors.torch.save(learner.state_dict()))


def nothing_is_kept_outside_the_state_dict(subject: Subject) -> None:
    (x, y), ends = subject.stream(), []
    for is_resumed in (False, True):
        learner, traces = subject.make(), []
        for part in (slice(0, 1), slice(1, 17), slice(17, 49), slice(49, 50)):
            if is_resumed:
                state, learner = through_a_file(learner), subject.make(seed=[0, 0, 0])
                learner.load_state_dict(state)
            traces.append(learner.learn(x[part], y[part], trace=True))
        ends.append((outcome(learner), traces))
    assert_identical(*ends)


def a_state_dict_is_a_snapshot_that_can_rewind(subject: Subject) -> None:
    (x, y), learner = subject.stream(), subject.make()
    learner.learn(x[:9], y[:9])
    state, then = learner.state_dict(), outcome(learner)
    learner.learn(x[9:], y[9:])
    now = outcome(learner)
    learner.load_state_dict(state)
    assert_identical(outcome(learner), then)
    learner.learn(x[9:], y[9:])
    assert_close(outcome(learner), now)


def an_interrupted_learner_goes_on_from_examples_seen(subject: Subject) -> None:
    if threading.current_thread() is not threading.main_thread():
        return  # only the main thread receives signals
    x, y = subject.stream(24)
    blank = subject.make()
    subject.trained()  # what a first use does would count among the moments

    def learn(moment: int) -> tuple[Any, int]:
        learner = copy.deepcopy(blank)
        getattr(learner, "sampler", learner).longest_piece = 12  # as on a long stream
        return learner, _interrupted(lambda: learner.learn(x, y), moment)

    unbroken, n_moments = learn(-1)
    expected = outcome(unbroken)
    for moment in random.Random(0).sample(range(n_moments), subject.n_interrupts):
        learner = learn(moment)[0]
        seen = int(learner.examples_seen.max())
        learner.learn(x[seen:], y[seen:])
        assert_close(outcome(learner), expected)


def an_interrupted_purchase_is_made_whole_or_not_at_all(subject: Subject) -> None:
    if threading.current_thread() is not threading.main_thread():
        return
    x, y = subject.stream(subject.n_interrupts + 2)
    broken, unbroken, n_moments = subject.make(seed=7), subject.make(seed=7), 0
    for number, (row, label) in enumerate(zip(x, y.tolist(), strict=True)):
        _buy_one(subject, unbroken, row, label)
        # The first purchase prepares the calls, and the second shows how many there are.
        moment = (number - 2) * n_moments // subject.n_interrupts if number > 1 else -1
        count = _interrupted(partial(_buy_one, subject, broken, row, label), moment)
        n_moments = count if number == 1 else n_moments
        if broken.examples_seen == number:
            _buy_one(subject, broken, row, label)
        for ticket in () if subject.reads_attributes else broken.pending:
            broken.tell(ticket, label)
    assert_close(outcome(broken), outcome(unbroken))


def _interrupted(work: Callable[[], object], moment: int) -> int:
    """Press Ctrl-C at the n-th call or return within ``work``, and return how many there were."""
    count = itertools.count()

    def watch(_: Any, event: str, __: Any) -> None:
        if event in ("call", "c_return") and next(count) == moment:
            signal.raise_signal(signal.SIGINT)

    handler, profiler = signal.signal(signal.SIGINT, signal.default_int_handler), sys.getprofile()
    try:
        with suppress(KeyboardInterrupt), torch.enable_grad():
            sys.setprofile(watch)
            work()
            sys.setprofile(profiler)
    finally:
        sys.setprofile(profiler)
        signal.signal(signal.SIGINT, handler)
    return next(count)


def sharing_it_with_another_process_changes_nothing(subject: Subject) -> None:
    (x, y), sent, kept = subject.stream(30), subject.make(seed=7), subject.make(seed=7)
    for row in range(30):
        if row == 10 and sent.device.type == "cpu":
            with suppress(PicklingError, AttributeError):  # a class that no other process can name
                ForkingPickler(io.BytesIO()).dump(copy.copy(sent))
            expect(not any(b.is_shared() for b in sent.buffers()), "its memory is now shared.")
        for buffer in sent.buffers() if row == 20 else ():
            buffer.share_memory_()  # as when one of them is sent alone
        for learner in (sent, kept):
            _buy_one(subject, learner, x[row], float(y[row]))
    assert_identical(outcome(sent), outcome(kept))


def _buy_one(subject: Subject, learner: Any, row: Tensor, y: float) -> None:
    if subject.reads_attributes:
        if columns := learner.ask():
            learner.tell(row[columns], y)
    elif (request := learner.ask(row)).wants_label:
        learner.tell(request.ticket, y)


def two_threads_take_turns(subject: Subject) -> None:
    (x, y), shared, alone = subject.stream(), subject.make(), subject.make()
    if shared.device.type != "cpu":
        return  # the turns are the same, and a thread may have another card for its default
    with ThreadPoolExecutor(2) as pool:
        for call in [pool.submit(shared.learn, x, y) for _ in range(4)]:
            call.result()
    for _ in range(4):
        alone.learn(x, y)
    assert_close(outcome(shared), outcome(alone))


def a_state_that_does_not_fit_is_refused_whole(subject: Subject) -> None:
    learner, state = subject.trained(), subject.make().state_dict()
    (version,) = (key for key in state if key.endswith("format_version"))
    for other, cause in [
        (subject.make(seed=[1, 2]).state_dict(), "size mismatch"),
        (state | {version: state[version] + 1}, "newer torchbudget"),
        (state | {"stranger": state[version]}, "stranger"),
        ({key: part for key, part in state.items() if "seed" not in key}, "seed"),
    ]:
        expect_refusal(learner, cause, learner.load_state_dict, other)


def the_state_of_another_class_or_width_is_refused(subject: Subject) -> None:
    learner, other = subject.trained(), replace(subject, cls=type("Other", (subject.cls,), {}))
    expect_refusal(learner, "Other", learner.load_state_dict, other.make().state_dict())
    if "prices" not in subject.options:
        wider = subject.make(n_features=subject.n_features + 1).state_dict()
        expect_refusal(learner, "n_features", learner.load_state_dict, wider)
