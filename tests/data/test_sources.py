import subprocess
import sys

import pytest

from torchbudget import registry
from torchbudget.core.description import describe
from torchbudget.data import SOURCES, DataError, load


def test_data_keys_share_no_name_with_learner_keys():
    learner_keys = {
        key for cls in registry.learner_classes().values() for key in describe(cls).parameters
    }
    data_keys = {key for cls in SOURCES.values() for key in cls.model_fields}
    assert "k" in learner_keys
    assert data_keys & learner_keys <= {"n_examples"}


@pytest.mark.parametrize("name", SOURCES)
def test_a_source_knows_its_name_and_keys(name):
    cls = SOURCES[name]
    assert cls.model_fields["source"].default == name
    assert cls.list_keys | cls.path_keys <= set(cls.model_fields)


@pytest.mark.parametrize(
    ("source", "keys", "message"),
    [
        ("minst", {}, "no source 'minst'.*mnist"),
        ("digits", {"centre": True}, "no key 'centre'.*center"),
        ("digits", {"classes": [3, 3]}, "classes = .*each once"),
        ("digits", {"classes": "pairs"}, "all-pairs"),
        ("digits", {"classes": [3, 11]}, "no class 11"),
        ("digits", {"classes": "all-pairs"}, "many tasks"),
        ("digits", {"n_examples": True}, "n_examples = True"),
        ("digits", {"test_fraction": 1}, "test_fraction = 1"),
        ("tsybakov", {"alpha": 0}, "alpha = 0"),
        ("tsybakov", {"alpha": float("nan")}, "alpha = nan"),
        ("tsybakov", {"n_features": 1}, "n_features = 1"),
        ("hidden-attribute", {"epsilon": 0.3}, "epsilon = 0.3"),
        ("sparse-mean", {"n_relevant": 17}, "at most n_features"),
        ("reuters21578", {"topics": 0}, "topics = 0"),
        ("rcv1", {"test_path": "a"}, "needs path"),
        ("file", {}, "path: Field required"),
        ("file", {"path": "absent.csv"}, "absent.csv: No such file"),
        ("file", {"path": "."}, "is a folder"),
        ("file", {"path": "a", "encoding": "rot13"}, "text encoding"),
        ("file", {"path": "a", "thousands": "."}, "must differ"),
        ("file", {"path": "a", "positive": 1, "task": "regression"}, "two classes"),
    ],
)
def test_a_wrong_key_is_named(source, keys, message):
    with pytest.raises(DataError, match=message):
        load(source, **keys)


def test_importing_the_sources_imports_no_heavy_library():
    heavy = "{'sklearn', 'torchvision', 'pandas', 'numba'}"
    code = f"import sys, torchbudget.data; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
