"""Users' query rules: traced, bounded and compiled, against the function itself."""

import ctypes
import math
import pickle
import random
import warnings

import pytest
import torch
from torch.nn.functional import normalize

import torchbudget as tb
from torchbudget.engines.rules import rule_of
from torchbudget.engines.rules.bounds import NO, UNSURE, YES
from torchbudget.engines.rules.cpu import machine_code
from torchbudget.engines.rules.program import INPUTS


class OwnSS(tb.RuleSampler):
    defaults = {"threshold": 1.0}

    @staticmethod
    def asks(margin, variance, norm, step, stored, level, threshold):
        return stored * (margin / (1 + variance)) ** 2 <= level * threshold * norm * step.log()


def sampler_of(rule, **defaults):
    return type("Mine", (tb.RuleSampler,), {"asks": staticmethod(rule), "defaults": defaults})


def stream(n_rows, d, n_classes=2):
    generator = torch.Generator().manual_seed(d)
    x = torch.randn(n_rows, d, generator=generator, dtype=torch.float64)
    noisy = x + 0.3 * torch.randn(x.shape, generator=generator)
    return normalize(x), noisy[:, 0].sign() if n_classes == 2 else noisy[:, :n_classes].argmax(1)


@pytest.mark.parametrize(
    ("d", "options", "n_classes"),
    [
        (16, {}, 2),
        (16, {"rate": 0.05, "max_labels": 40, "warmup": 3}, 2),
        (150, {}, 2),
        (16, {"form": "dual"}, 2),
        (16, {"kernel": "rbf", "rate": 0.1}, 3),
    ],
)
def test_ss_written_again_makes_the_decisions_of_ss(d, options, n_classes):
    x, y = stream(1000, d, n_classes)
    pair = [cls(d, threshold=[0.003, 0.05], **options) for cls in (OwnSS, tb.SS)]
    pair = [tb.OneVsRest(one, n_classes) for one in pair] if n_classes > 2 else pair
    own, ours = (one.learn(x, y, trace=True) for one in pair)
    assert torch.equal(own.queried, ours.queried)
    assert 20 < own.queried.sum(1).min() < 900


RULES = {
    "band": lambda variance: (variance > 0.2) & (variance < 0.5),
    "falling": lambda margin, variance: margin.abs() * variance < 0.01,
    "wave": lambda variance: torch.sin(40 * variance) > 0.5,
    "pole": lambda margin, variance: (margin / (variance - 0.2)).abs() < 2,
    "root of a negative": lambda variance: ~((variance - 0.3).sqrt() < 0.2),
    "log": lambda variance, coin: (variance.log() + 2) ** 2 < coin,
    "power": lambda variance, step, margin: variance ** margin.abs() > step**-0.1,
    "negative base": lambda margin, variance, stored: (margin - variance) ** (stored % 3) < 0.01,
    "where": lambda variance, margin: torch.where(variance > 0.1, margin, -margin) > 0.2,
    "extremes": lambda variance, margin: torch.minimum(variance, 0.4 - variance) > margin.clamp(0),
    "floor": lambda variance: (variance * 20).floor() % 2 == 1,
    "counts": lambda asked, step, variance: (asked < step**0.5) ^ (variance.sigmoid() > 0.6),
    "truths add": lambda margin, variance: (margin > 0.3) + (variance > 0.3) * (margin < 0),
    "truths count": lambda margin, variance: (margin > 0).double() + (variance > 0.1) >= 2,
    "rising": lambda variance, norm: (
        variance.log1p().tanh().erf().expm1() > torch.tensor(0.1) * norm
    ),
}


@pytest.mark.parametrize("name", RULES)
def test_a_verdict_never_contradicts_the_rule(name):
    rule = rule_of(RULES[name])
    code, generator = machine_code(rule.program), torch.Generator().manual_seed(0)
    inputs = dict(zip(INPUTS, torch.rand(8, 400, generator=generator).double(), strict=True))
    inputs["margin"] = 2 * inputs["margin"] - 1
    inputs |= {count: (inputs[count] * 40).ceil() for count in ("step", "stored", "asked")}
    bound = inputs["variance"] ** 3

    def compiled(address, *columns):
        kind = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p, *[ctypes.c_double] * len(columns))
        return torch.tensor(
            [kind(address)(None, *row) for row in torch.stack(columns, 1).tolist()],
            dtype=torch.float64,
        )

    clock = compiled(code.clock, inputs["step"])
    verdict = compiled(code.verdict, *(inputs | {"variance": bound}).values(), clock)
    assert (verdict != UNSURE).any() or name in ("wave", "root of a negative", "log", "counts")
    for share in (0, 1e-9, 0.13, 0.5, 0.77, 1):
        given = inputs | {"variance": share * bound}
        answer = rule(torch.empty(400, 0), **given)
        assert torch.equal(compiled(code.exact, *given.values(), clock) == 1, answer)
        assert answer[verdict == YES].all()
        assert not answer[verdict == NO].any()


@pytest.mark.parametrize(("name", "d"), [("band", 5), ("wave", 5), ("falling", 140), ("counts", 5)])
def test_screening_is_exact_for_a_rule_that_is_not_monotone(name, d):
    fast, plain = (
        sampler_of(RULES[name])(d, warmup=4, backend=backend).learn(*stream(120, d), trace=True)
        for backend in ("cpu", "reference")
    )
    assert torch.equal(fast.queried, plain.queried)
    assert 4 < fast.queried.sum() < 120


@pytest.mark.parametrize(
    ("rule", "named"),
    [
        (lambda margin: torch.lgamma(margin.abs() + 1) * 0 + margin.abs() < 0.2, "lgamma"),
        (lambda margin: bool(margin < 0.2 and margin > -0.2), "a Python if"),
        (lambda margin: math.fabs(margin) < 0.2, "math module"),
        (lambda margin: torch.stack([margin, -margin]).amax() < 0.2, "stack"),
        (lambda margin: margin.abs() < 0.2 + 1e-15 * random.random(), "changes from call to call"),
    ],
)
def test_what_cannot_be_compiled_is_named_once_and_runs(rule, named):
    cls, (x, y) = sampler_of(rule), stream(40, 4)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        cls(4).ask(x[0])
        trace = cls(4, warmup=[0, 5]).learn(x, y, trace=True)
    (warning,) = caught
    assert "Mine.asks" in str(warning.message)
    assert named in str(warning.message)
    plain = sampler_of(lambda margin: margin.abs() < 0.2)(4, warmup=[0, 5])
    assert torch.equal(trace.queried, plain.learn(x, y, trace=True).queried)


@pytest.mark.parametrize(
    ("rule", "defaults", "cause"),
    [
        (
            lambda margn: margn < 1,
            {},
            "asks takes an unknown argument 'margn'. Did you mean margin",
        ),
        (lambda self, margin: margin < 1, {}, "asks takes self"),
        (lambda **every: True, {}, "asks takes .* must name each argument"),
        (lambda margin: margin.abs(), {}, "asks must return one truth value"),
        (lambda margin: None, {}, "asks must return one truth value"),
        (lambda margin: margin < torch.ones(2), {}, "asks must return one truth value"),
        (lambda margin: margin.absolutely(), {}, "asks raised AttributeError"),
        (lambda margin: True, {"width": "wide"}, "defaults must map names to numbers"),
        *(
            (lambda: True, {name: 1.0}, f"defaults has '{name}'")
            for name in (
                "margin",
                "rate",
                "reg",
                "seed",
                "status",
                "test_error",
                "weights",
                "learn",
            )
        ),
    ],
)
def test_a_mistake_names_the_class_the_function_and_the_cause(rule, defaults, cause):
    with pytest.raises(ValueError, match=f"^Mine.{cause}"):
        sampler_of(rule, **defaults)(3)


def test_a_parameter_may_share_the_name_of_another_samplers():
    rule = lambda margin, eigenvalue, C, patience: margin.abs() < eigenvalue * C * patience  # noqa: E731
    named = sampler_of(rule, eigenvalue=-1, C=-0.1, patience=2)(4)
    plain = sampler_of(lambda margin: margin.abs() < 0.2)(4)
    assert torch.equal(*(one.learn(*stream(60, 4), trace=True).queried for one in (named, plain)))
    with pytest.raises(TypeError, match=r"no parameter 'patients'\. Did you mean patience"):
        type(named)(4, patients=3)


def test_a_rule_cannot_change_its_parameters_and_survives_pickling():
    def greedy(margin, width):
        width *= 2
        return margin.abs() < width

    learner = sampler_of(greedy, width=0.1)(4, backend="reference")
    learner.learn(*stream(20, 4))
    assert learner.width.tolist() == [0.1]
    copied = pickle.loads(pickle.dumps(OwnSS(4, threshold=0.01)))
    copied.learn(*stream(100, 4))
    assert 10 < copied.labels_queried < 100
