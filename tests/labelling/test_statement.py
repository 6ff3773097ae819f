"""How good is it, and can I stop?"""

import re

import numpy as np
import pandas as pd
import pytest

from tests.labelling.tables import NAMES, PREDICT, fill, numbers, read
from torchbudget.labelling import audit
from torchbudget.labelling.keys import Key, audit_mark


def interval(said):
    low, high, n = re.search(r"interval ([\d.]+)% to ([\d.]+)%, from (\d+) audit", said).groups()
    return float(low) / 100, float(high) / 100, int(n)


def rounds(pick, truth, n_rounds, more):
    files = []
    for number in range(n_rounds):
        code, said = pick(name := f"{number}.csv", *files, more=more)
        assert code == 0, said
        yield said
        files.append(name)
        fill(name, truth)


def test_it_leads_with_the_interval_and_gives_each_recall(pick, truth):
    *_, said = rounds(pick, truth, 2, ["-n", "60", "--audit", "0.25"])
    assert "Accuracy on the table: 95% interval" in said
    assert "about 100%" not in said
    recalls = re.findall(r"  \w+: \d+ labelled; recall \d+% to \d+% \(\d+ of (\d+) audit", said)
    assert (len(recalls), sum(map(int, recalls))) == (3, interval(said)[2])
    assert re.search(r"About \d+ more audit rows would make the interval 10 points wide", said)


def test_width_sets_the_audit(pick):
    frame, y = numbers(1000, spread=2.5)
    frame.to_csv("table.csv", index=False)
    *_, said = rounds(pick, NAMES[y], 3, ["-n", "60", "--width", "0.2", *PREDICT])
    low, high, n = interval(said)
    assert 0.15 < high - low <= 0.2
    assert low <= (read("all.csv")["prediction"] == NAMES[y]).mean() <= high
    assert 60 < n <= 120


def test_the_audit_outlasts_sorting_and_appending(pick):
    frame, y = numbers(600)
    frame[:400].to_csv("table.csv", index=False)
    *_, said = rounds(pick, NAMES[y], 2, ["-n", "60", "--audit", "0.5"])
    before = interval(said)[2]
    frame[::-1].to_csv("table.csv", index=False)
    said = pick("a.csv", "0.csv", more=["-n", "60"])[1]
    assert 30 <= interval(said)[2] >= before - 2
    assert "That leaves out the rows added since" in said
    fill("a.csv", NAMES[y][::-1])
    said = pick("b.csv", "0.csv", "a.csv")[1]
    assert (interval(said)[2] > before + 5, "added since" in said) == (True, False)


def test_every_row_is_as_likely_to_be_in_the_audit_however_it_was_picked():
    row_keys = np.random.default_rng(0).integers(2**63, size=200).astype(np.uint64)
    counts = np.zeros(200)
    for seed in range(400):
        is_taken = np.arange(200) < 50  # the hard rows, picked first
        drawn = audit.sample(row_keys, is_taken, {}, seed).queue[:30]
        is_taken[drawn] = True
        keys = {row: Key(int(row_keys[row]), audit_mark(seed), False) for row in drawn}
        counts += audit.sample(row_keys, is_taken, keys, seed).is_in
        assert audit.sample(row_keys, is_taken, keys, seed + 1).is_in.sum() < 40
    assert counts[:50].mean() == pytest.approx(counts[50:].mean(), rel=0.06)


@pytest.mark.long
@pytest.mark.parametrize("name", ["ACEInhibitors", "Nagtegaal_2019"])
def test_it_never_says_to_stop_while_a_rare_class_is_largely_missed(pick, data_file, name):
    frame = pd.read_csv(data_file(f"texts/screening_{name}.csv.gz"))
    truth = frame.pop("label_included").to_numpy()
    frame.to_csv("table.csv", index=False)
    for said in rounds(pick, truth, 6, ["-n", "100", *PREDICT]):
        recall = (read("all.csv")["prediction"][truth == 1] == "1").mean()
        assert "You can stop" not in said or recall > 0.6


@pytest.mark.long
def test_it_says_to_stop_once_noisy_labels_have_stopped_helping(pick, data_file):
    from sklearn.datasets import load_svmlight_file

    x, y = load_svmlight_file(data_file("tabular/a9a"))
    pd.DataFrame(x[:4000].toarray().astype(int)).add_prefix("x").to_csv("table.csv", index=False)
    truth = np.where(y[:4000] > 0, "rich", "poor")
    said = enumerate(rounds(pick, truth, 11, ["-n", "100", *PREDICT]))
    assert 3 <= next(number for number, lines in said if "You can stop" in lines) <= 10
    assert (read("all.csv")["prediction"] == truth).mean() > 0.84
