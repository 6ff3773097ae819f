"""Pick which images to label from a frozen network's embeddings, beside random labels.

    python examples/frozen_embeddings.py                      # random filters; no download
    python examples/frozen_embeddings.py --network resnet18   # downloads torchvision's weights

The images are scikit-learn's digits, whose true classes stand in for the person who labels.
"""

import argparse
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn

import torchbudget as tb
from torchbudget.data import Dataset, load

N_CLASSES = 10


def frozen_network(name: str | None) -> nn.Module:
    """Return a map from grey images [n, 1, 8, 8] to embeddings [n, features]."""
    if name is None:
        torch.manual_seed(0)
        layers = [nn.Conv2d(1, 24, 3, padding=1), nn.ReLU(), nn.AdaptiveAvgPool2d(3), nn.Flatten()]
        return nn.Sequential(*layers).eval()
    from torchvision import models
    from torchvision.transforms import v2

    weights = models.get_model_weights(name).DEFAULT
    *body, _classifier = models.get_model(name, weights=weights).children()
    return nn.Sequential(v2.RGB(), weights.transforms(), *body, nn.Flatten()).eval()


@torch.no_grad()
def embed(network: nn.Module, pixels: Tensor) -> Tensor:
    return torch.cat([network(batch) for batch in pixels.view(-1, 1, 8, 8).split(64)])


def label_some(sampler: tb.OneVsRest, pool: Tensor, label: Callable[[int], int], seed: int) -> None:
    """Show the sampler each image once, and call ``label`` for those that it wants."""
    for image in torch.randperm(len(pool), generator=torch.Generator().manual_seed(seed)).tolist():
        request = sampler.ask(pool[image])
        if request.wants_label:
            sampler.tell(request.ticket, label(image))


def embedded_digits(network: nn.Module) -> Dataset:
    digits = load("digits")
    pool, test = embed(network, digits.x), embed(network, digits.x_test)
    # Samplers want centred rows of unit length. Centring takes no labels.
    x, x_test = (nn.functional.normalize(rows - pool.mean(0)) for rows in (pool, test))
    return replace(digits, x=x, x_test=x_test)


def compare(digits: Dataset, n_labels: int, n_seeds: int) -> Tensor:
    """Return [seeds, 3]: the labels bought, the test accuracy, and that of random labels."""
    pool, test = digits.x, digits.x_test
    n_images, n_features = pool.shape
    results = []
    for seed in range(n_seeds):
        budget = {"rate": min(1, n_labels / n_images), "max_labels": n_labels}
        picked = tb.OneVsRest(tb.SS(n_features, **budget), N_CLASSES)
        label_some(picked, pool, lambda image: int(digits.y[image]), seed)
        n_bought = int(picked.labels_queried)
        # RLS takes every label until its cap, and the images come in a random order.
        control = tb.OneVsRest(tb.RLS(n_features, max_labels=n_bought), N_CLASSES)
        label_some(control, pool, lambda image: int(digits.y[image]), seed)
        right = (model(test)[:, 0].argmax(1) == digits.y_test for model in (picked, control))
        results.append([n_bought, *(float(hits.float().mean()) for hits in right)])
    return torch.tensor(results)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--network", choices=["resnet18", "resnet50", "mobilenet_v3_small"])
    parser.add_argument("--labels", type=int, nargs="+", default=[50, 100, 200], help="budgets")
    parser.add_argument("--seeds", type=int, default=10, help="orders of the images to average")
    options = parser.parse_args(arguments)
    if min(options.seeds, *options.labels) < 1:
        parser.error("--labels and --seeds must be at least 1")
    digits = embedded_digits(frozen_network(options.network))
    print("labels  picked  random")
    for n_labels in options.labels:
        n_bought, picked, random = compare(digits, n_labels, options.seeds).mean(0)
        print(f"{n_bought:6.0f}  {picked:6.1%}  {random:6.1%}")


if __name__ == "__main__":
    main()
