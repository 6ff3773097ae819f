"""Learners that pay for labels."""

from torchbudget.labels.bbq import BBQ
from torchbudget.labels.dgs import DGS
from torchbudget.labels.drift import DriftSampler
from torchbudget.labels.first_order import PAA, DKMPerceptron, Perceptron
from torchbudget.labels.one_vs_rest import OneVsRest
from torchbudget.labels.rls import RLS, SOP, RandomSampler
from torchbudget.labels.rule_sampler import RuleSampler
from torchbudget.labels.sole import SOLE
from torchbudget.labels.ss import SS, SSMD, SSNL

__all__ = [
    "BBQ",
    "DGS",
    "PAA",
    "RLS",
    "SOLE",
    "SOP",
    "SS",
    "SSMD",
    "SSNL",
    "DKMPerceptron",
    "DriftSampler",
    "OneVsRest",
    "Perceptron",
    "RandomSampler",
    "RuleSampler",
]
