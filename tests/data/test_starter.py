import tomllib

import pytest

from torchbudget.data import DataError, load
from torchbudget.data.starter import starter


def starter_spec(path, target, spec_path):
    return starter(path, {"target": target}, spec_path).text


def table(header, row):
    return header + "\n" + "".join(row(i) + "\n" for i in range(40))


def started(path, target, spec_path):
    """Return the spec, and the data that its keys give."""
    spec = tomllib.loads(starter_spec(path, target, spec_path))
    keys = spec["data"] | {"path": spec_path.parent / spec["data"]["path"]}
    return spec, load(**keys)


@pytest.mark.parametrize(
    ("target", "learners"),
    [
        (lambda i: i / 7, ["adaptive-moments"]),
        (lambda i: i % 2, ["adaptive-moments", "ss", "random-sampler"]),
        (lambda i: "abc"[i % 3], ["adaptive-moments", "ss", "random-sampler"]),
    ],
)
def test_the_learners_suit_the_target(write, tmp_path, target, learners):
    path = write(table("a,b,c,y", lambda i: f"{i},{i % 5},{i % 7},{target(i)}"))
    (tmp_path / "specs").mkdir()
    spec, data = started(path, "y", tmp_path / "specs" / "a.toml")
    assert [learner["name"] for learner in spec["learners"]] == learners
    assert spec["learners"][0]["k"] == [2, 3]
    assert spec["data"]["path"] == "../table.csv"
    assert data.x.shape == (32, 3)


def test_the_keys_that_a_file_needs_are_set_and_explained(write, tmp_path):
    rows = table("id;dose;y", lambda i: f"p{i};{i},5;{['no', 'yes'][i % 2]}")
    path = write(f"Trial results\n{rows}q;lost;Yes\n")
    spec, data = started(path, "y", tmp_path / "a.toml")
    assert spec["data"] == {
        "source": "file",
        "path": "table.csv",
        "target": "y",
        "skip_rows": 1,
        "similar_names": "merge",
        "drop": ["id"],
        "decimal": ",",
        "missing_values": ["lost"],
        "missing": "mean",
    }
    assert data.class_names == ("no", "yes")
    assert "looks like a title" in starter_spec(path, "y", tmp_path / "a.toml")


def test_names_stay_text(write, tmp_path):
    name = 'y"\\ \x7f😀\n[[learners]]\nname = 1'
    cell = '"' + name.replace('"', '""') + '"'
    path = write(table(f"{cell}x,b,{cell}", lambda i: f"{i},1,{cell}{i % 2}"), 'a "b"\n.csv')
    spec, data = started(path, name, tmp_path / "odd\nname.toml")
    assert (spec["data"]["target"], len(spec["learners"])) == (name, 3)
    assert data.class_names == (name + "0", name + "1")


def test_the_task_can_be_given(write, tmp_path):
    path = write(table("a,y", lambda i: f"{i % 7},{i % 3}"))
    for given, n_learners in (({"task": "regression"}, 1), ({"positive": ["1", "2"]}, 3)):
        spec = tomllib.loads(starter(path, {"target": "y"} | given, tmp_path / "a.toml").text)
        assert given.items() <= spec["data"].items()
        assert len(spec["learners"]) == n_learners


def test_a_wrong_target_is_refused(write, tmp_path):
    with pytest.raises(DataError, match="no such column"):
        starter_spec(write("a,b\n1,2\n"), "c", tmp_path / "a.toml")


PATIENTS = table(
    "age,chol,sugar,sick", lambda i: f"{40 + i % 9},{i % 7 or ''},{'ab'[i % 2]},{i % 2}"
)
PRICES = "column,price,panel,fee\nage,0,,\nChol,5.17,blood,2.1\nsugar,3.1,Blood,\n"


def priced(write, tmp_path, prices):
    spec = starter(write(PATIENTS), {"target": "sick"}, tmp_path / "a.toml", write(prices, "p.csv"))
    return tomllib.loads(spec.text)


@pytest.mark.parametrize(
    "prices",
    [PRICES, "Prices\n" + PRICES.replace(",", ";").replace(".", ","), PRICES.replace("5", "$5")],
)
def test_a_price_list_leads_to_the_predictors(write, tmp_path, prices):
    spec = priced(write, tmp_path, prices)
    assert spec["data"]["missing"] == "keep"
    assert [learner.pop("name") for learner in spec["learners"]] == [
        "acquirer",
        "best-subset",
        "early-exit",
    ]
    assert spec["learners"][0].pop("policy") == ["auto", "fixed", "random"]
    assert spec["learners"] == 3 * [
        {
            "budget": [3.1, 6.2, 10.37],
            "prices": {"age": 0, "chol": 5.17, "sugar": 3.1},
            "panels": [[["chol", "sugar"], 2.1]],
        }
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("age,0,,\n", "", 'no price for "age"'),
        ("age,0", "ages,0", 'line 2.*no column "ages"'),
        ("age,0", "age,", "line 2.*no price"),
        ("age,0", "age,-1", "line 2.*negative"),
        ("age,0", "age,dear", 'line 2.*"dear" is not a number'),
        ("age,0,,", "age,0,,4", "line 2.*no panel"),
        ("Blood,", "Blood,9", "line 4.*another fee"),
        ("blood,2.1", "blood,", "has no fee"),
        ("price,", "cost,", "needs the columns"),
    ],
)
def test_a_faulty_price_list_is_refused(write, tmp_path, old, new, message):
    with pytest.raises(DataError, match=message):
        priced(write, tmp_path, PRICES.replace(old, new))
