import helpers
import torch

import torchbudget as tb


def scale_of(settings):
    return settings.SCALE


class Band(tb.RuleSampler):
    defaults = {"width": 1.0}

    @staticmethod
    def asks(margin, width):
        return margin.abs() <= width


def rows(seed):
    x = torch.arange(120.0).mul(seed + 2).remainder(17).reshape(60, 2) - 8
    y = (x.sum(1) > 0).long() + (x[:, 0] > 5)
    return x[:40], y[:40], x[40:], y[40:]


def size(outputs, y):
    return scale_of(helpers) * outputs.abs().movedim(1, 0).flatten(1).mean(1)
