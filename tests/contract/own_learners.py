import torch

import torchbudget as tb


class Band(tb.RuleSampler):
    defaults = {"width": 0.5, "decay": 0.25}

    @staticmethod
    def asks(margin, variance, step, level, width, decay):
        return margin.abs() <= level * width * variance.sqrt() * step**-decay


class UniformSGD(tb.AttributeLearner):
    defaults = {"eta": 0.01}

    @staticmethod
    def start(n_features):
        return {"w": torch.zeros(n_features)}

    @staticmethod
    def choose(uniform, n_features):
        return (uniform * n_features).long()

    @staticmethod
    def update(w, columns, values, y, eta):
        return {"w": w.scatter_add(0, columns, eta * values * (y - w[columns] @ values))}

    @staticmethod
    def linear(w):
        return w, 0.0


class Dense(tb.PoolStrategy):
    defaults = {"power": 1.0}

    @staticmethod
    def scores(probabilities, features, power):
        best = probabilities.topk(2).values
        return (1 - best[:, 0] + best[:, 1]) * (features @ features.mean(0)).clamp_min(0) ** power


class Far(tb.PoolStrategy):
    @staticmethod
    def picks(features, labelled, n):
        return features.norm(dim=1).masked_fill(labelled, -1).topk(n).indices


class Cheap(tb.ReadPolicy):
    @staticmethod
    def scores(gains, prices):
        return gains / prices**2
