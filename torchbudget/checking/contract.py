"""Promise 8: the calls that every family answers, in the same way."""

import tempfile
from pathlib import Path

import torch

from torchbudget.checking.subject import Subject, assert_close, assert_identical, expect, outcome
from torchbudget.registry.files import load, save

_PAIRS = ([-1, 1], [0, 1], [False, True])


def predict_gives_the_likeliest_class_as_it_was_coded(subject: Subject) -> None:
    x = subject.stream(seed=1)[0]
    for classes in [list(range(subject.n_classes))] if subject.n_classes else _PAIRS:
        thing = subject.trained(pair=classes)
        expect(str(thing.classes) == str(classes), f"of {classes}, it lists {thing.classes}.")
        chances, predicted = thing.predict_proba(x), thing.predict(x)
        expect(chances.shape == (len(x), 3, len(classes)), f"probabilities were {chances.shape}.")
        assert_close(chances.double().sum(2).round(decimals=5), torch.ones_like(predicted).double())
        is_class = predicted[..., None] == torch.tensor(classes, device=predicted.device)
        expect((is_class.sum(2) == 1).all(), f"it predicted {predicted.unique().tolist()}.")
        expect((predicted.dtype == torch.bool) == (classes[1] is True), "the type had changed.")
        assert_close(chances[is_class], chances.amax(2).flatten())


def what_is_saved_loads_as_it_was_and_goes_on(subject: Subject) -> None:
    thing = subject.trained(pair=[False, True])
    with tempfile.TemporaryDirectory() as folder:
        save(thing, path := Path(folder, "state.safetensors"))
        using = [subject.cls, *filter(callable, subject.options.values())]
        loaded = load(path, subject.rows_to_load(), using=using, device=thing.device)
    expect(type(loaded) is type(thing), f"it came back as a {type(loaded).__name__}.")
    assert_identical(loaded.state_dict(), thing.state_dict())
    for each in (thing, loaded):
        subject.go_on(each, pair=[False, True])
    assert_close(outcome(loaded), outcome(thing))


def selected_runs_predict_as_they_did(subject: Subject) -> None:
    thing, x = subject.trained(), subject.stream(seed=1)[0]
    chosen = thing.select([2, 0])
    assert_close(chosen.predict_proba(x), thing.predict_proba(x)[:, [2, 0]])
    before = thing.state_dict()
    subject.go_on(chosen)
    assert_identical(thing.state_dict(), before)


def a_changed_budget_holds_from_then_on(subject: Subject) -> None:
    thing = subject.trained()
    spent = getattr(thing, subject.counter).clone()
    thing.set_budget(**{subject.cap: 0})
    subject.go_on(thing)
    assert_identical(getattr(thing, subject.counter), spent)
    try:
        thing.set_budget(**{subject.cap: -5})
    except ValueError:
        return
    raise AssertionError(f"it took {subject.cap} = -5.")
