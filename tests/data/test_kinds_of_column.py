"""Units, dates, ids and gaps give the clean table's rows, from ``init`` and then a load."""

import datetime

import numpy as np
import pytest

from tests.data.wards import CLEAN, DOSE, SIZE, WHEN, N, X, csv
from torchbudget.data import DataError


@pytest.mark.parametrize(
    ("form", "scale"),
    [
        *((form, 1) for form in ("{}kg", "{} kg", "{} KG", "{}%", "{} %", "${}", "$ {}.00", "{}€")),
        *(
            (form, 1)
            for form in ("{},0 €", "USD {}", "{} EUR", "R$ {}", "{}°C", "{} m²", "{} km/h")
        ),
        *((form, 1) for form in ("{} mg/dL", "{} months", "₹{}", "{}\u00a0zł", "{} sq ft")),
        *((form, 1000) for form in ("${},000.00", "${},000", "{}.000,00 €", "{} 000", "{}'000")),
        *((form, -1) for form in ("-${}", "$-{}", "(${})", "({})", "{}-", "−{} °C")),
    ],
)
def test_numbers_with_a_unit(started, form, scale):
    dose = [f"{d}".replace(".", ",") for d in DOSE] if "€" in form and "," in form else DOSE
    data, _, said = started(csv(size=[form.format(s) for s in SIZE], dose=dose))
    assert data.x.tolist() == [[scale * s, d] for s, d in X]
    assert '"size"' in said


def test_a_unit_may_be_left_off_or_plural_and_a_target_may_have_one(started):
    sizes = [f"{s}{['', ' day', ' Days'][i % 3]}" for i, s in enumerate(SIZE)]
    data, *_ = started(csv(size=sizes, sick=[f"${s}" for s in SIZE]))
    assert (data.x.tolist(), data.y.tolist()) == (X, SIZE)


@pytest.mark.parametrize(
    ("usual", "other"),
    [("{}kg", "160lb"), ("{} kg", "160 lb"), ("${}", "€5"), ("{}%", "0.05"), ("${}", "$1.2M")],
)
def test_two_units_are_not_guessed(started, usual, other):
    content = csv(size=[other if i == 5 else usual.format(s) for i, s in enumerate(SIZE)])
    with pytest.raises(DataError, match=r'line 7, column "size".*same unit.*drop = '):
        started(content)
    assert started(content, drop=["size"])[0].feature_names == ("dose",)


@pytest.mark.parametrize("codes", [("1st", "2nd", "3rd"), ("12A", "14B", "7"), ("1.2.3", "1.0.0")])
def test_codes_stay_categories(started, codes):
    data, *_ = started(csv(size=[codes[i % len(codes)] for i in range(N)]))
    assert data.x.shape[1] == len(codes) + 1


DAYS = ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%-d.%-m.%Y", "%-m/%-d/%y", "%d-%m-%Y"]
DAYS += ["%d.%m.%y", "%d-%b-%y", "%-d %B %Y", "%b %-d, %Y", "%A, %B %d, %Y", "%Y%m%d", "%d%b%Y"]
MOMENTS = ["%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S.000Z", "%-d/%-m/%Y %H:%M", "%d.%m.%Y %H.%M.%S"]
MOMENTS += ["%m/%d/%Y %-I:%M %p", "%a, %d %b %Y %H:%M:%S GMT", "%Y-%m-%d %H:%M+00:00"]


@pytest.mark.parametrize("form", DAYS + MOMENTS)
def test_dates_are_days(started, form):
    data, keys, _ = started(csv(size=[when.strftime(form) for when in WHEN]))
    days = [(when - datetime.datetime(1970, 1, 1)) / datetime.timedelta(1) for when in WHEN]
    assert keys["dates"] == ["size"]
    np.testing.assert_allclose(
        data.x[:, 0], days if form in MOMENTS else np.floor(days), rtol=1e-14
    )


@pytest.mark.parametrize("form", ["%H:%M", "%H:%M:%S", "%H.%M.%S", "%-I:%M %p", "%I:%M:%S%p"])
def test_times_are_shares_of_a_day(started, form):
    data, *_ = started(csv(size=[when.strftime(form) for when in WHEN]))
    np.testing.assert_allclose(data.x[:, 0], [(w.hour + w.minute / 60) / 24 for w in WHEN])


@pytest.mark.parametrize(
    ("cells", "message", "mend", "first"),
    [
        (
            ("9/3/2021", "1/2/2021"),
            'line 2.*"9/3/2021".*day_first = true',
            {"day_first": True},
            18695,
        ),
        (("9/3/2021", "1/2/2021"), "day_first = false", {"day_first": False}, 18873),
        (("14.05.12", "15.06.11"), "a date or a time.*times = ", {"times": ["size"]}, 0.58694444),
        (("21-03-09", "21-03-10"), "day or the year first", {"day_first": True}, 14324),
        (("13/1/2021", "1/13/2021"), "line 3.*month first.*day first", {"drop": ["size"]}, 0.5),
        (("2021-01-01",) * 39 + ("2021-13-03",), "line 41.*is not a date", {"drop": ["size"]}, 0.5),
    ],
)
def test_dates_are_not_guessed(started, cells, message, mend, first):
    content = csv(size=[cells[i % len(cells)] for i in range(N)])
    with pytest.raises(DataError, match=message):
        started(content, **({"dates": ["size"]} if len(cells) == N else {}))
    assert started(content, **mend)[0].x[0, 0] == pytest.approx(first)


@pytest.mark.parametrize(
    ("cells", "keys", "years"),
    [
        (["14/3/45", "14/3/72", "14/3/99"], {}, [1945, 1972, 1999]),
        (
            ["14-Mar-28", "14-Mar-48", "14 March 70", "14/3/90", "14/3/01"],
            {},
            [1928, 1948, 1970, 1990, 2001],
        ),
        (["14/3/19", "14/3/31"], {}, [2019, 2031]),
        (["14/3/45", "14/3/60"], {"first_year": 2000}, [2045, 2060]),
        (["9999-03-14", "1600-03-14", "2020-03-14"], {}, [9999, 1600, 2020]),
    ],
)
def test_years(read, cells, keys, years):
    content = "a,y\n" + "".join(f"{cell},{i % 2}\n" for i, cell in enumerate(cells))
    days = [(datetime.date(year, 3, 14) - datetime.date(1970, 1, 1)).days for year in years]
    assert read(content, target="y", dates="a", **keys).x[:, 0].tolist() == days


def test_a_spec_without_the_key_keeps_its_categories_and_gets_a_note(read):
    content = csv(size=["2021-03-09", "2021-03-10"] * 20, dose=["1kg", "2kg"] * 20, id=range(N))
    data = read(content, target="sick")
    assert data.x[:2].tolist() == [[1, 0, 1, 0, 0], [0, 1, 0, 1, 1]]
    for key in ('dates = ["size"]', 'units = ["dose"]', 'drop = ["id"]'):
        assert key in " ".join(data.notes)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("id", range(N)),
        ("instant", range(1, N + 1)),
        ("case", [(7 * i) % N for i in range(N)]),
        ("PassengerId", range(892, 892 + N)),
        ("customer_id", [15_000_000 + 977 * i for i in range(N)]),
        ("Ticket", [f"A/5 {i}" if i % 3 == 0 else str(3000 + i % 31) for i in range(N)]),
        ("Ticket", [3000 + 7 * (i % 31) for i in range(N)]),
    ],
)
def test_counters_and_ids_are_dropped(started, name, cells):
    data, keys, said = started(csv(**{name: list(cells)}))
    assert (data.x.tolist(), keys["drop"]) == (X, [name])
    assert name in said


def test_numbers_that_mean_something_are_kept(started):
    others = {
        "year": range(1980, 1980 + N),
        "paid": [97 * i for i in range(N)],
        "code": [1, 2] * 20,
    }
    _, keys, _ = started(csv(**others, change=[-1, 0, 1, 2] * 10, sign=[-1, 1] * 20))
    assert set(keys) == {"source", "path", "target"}


def test_marks_for_a_gap_spare_a_class_and_go_by_column(read):
    content = "a,b,y\n0,0,0\n2,1,1\n4,2,0\n"
    data = read(content, target="y", missing_values=["0"], missing="mean")
    assert (data.x[0].tolist(), data.y.tolist()) == ([3, 1.5], [-1, 1, -1])
    assert "not applied to the target" in data.notes[0]
    data = read(content, target="y", missing_values={"A": 0}, missing="mean")
    assert data.x[0].tolist() == [3, 0]
    data = read(content + "1,1,2\n", target="y", missing_values=["0"], missing="mean")
    assert "2 cells of the target" in data.notes[0]


@pytest.mark.parametrize("mark", [-200, -999, -1, -9, 9999, -99.9])
def test_an_outlying_mark_is_noticed(started, read, mark):
    content = csv(size=[mark if i % 10 == 0 else s for i, s in enumerate(SIZE)])
    assert f'missing_values = {{"size" = ["{mark}"]}}' in read(content, target="sick").notes[0]
    data, *_ = started(content)
    assert data.x[0, 0] == pytest.approx(np.mean([s for i, s in enumerate(SIZE) if i % 10]))


def test_a_word_that_is_a_gap_in_one_column_may_be_a_class(started):
    data, *_ = started(csv(size=["unknown", *SIZE[1:]], sick=["known", "unknown"] * 20))
    assert (len(data.y), data.class_names) == (N, ("known", "unknown"))


def test_a_class_called_na(started, read):
    content = csv(sick=["EU", "NA", "SA", "NA"] * 10)
    assert started(content, for_samplers=True)[0].class_names == ("EU", "NA", "SA")
    with pytest.raises(DataError, match=r'line 3.*categorical = \["sick"\]'):
        read(content, target="sick")
    data, _, said = started(csv(sick=["yes", "NA", "no", "no"] * 10))
    assert len(data.y) == 30
    assert 'categorical = ["sick"]' in said


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_long_class_ids(started, name, n_classes):
    frame = CLEAN.assign(sick=[2**53 + i % n_classes for i in range(N)])
    content = frame.to_csv(index=False) if name == "a.csv" else frame.to_parquet()
    data, *_ = started(content, name, for_samplers=True)
    assert data.class_names == tuple(str(2**53 + i) for i in range(n_classes))
