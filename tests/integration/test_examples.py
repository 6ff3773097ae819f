import runpy
from pathlib import Path

import pytest


@pytest.mark.long
def test_the_acquirer_on_spambase_and_the_heart_table(data_file):
    main = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "acquirer_tables.py"))[
        "main"
    ]
    root = ["--root", str(data_file("tabular"))]
    spam = main(["spambase", *root, "--splits", "2"])
    assert (spam["Acquirer", "mean"] < [12.5, 10, 8]).all()
    assert (spam["Acquirer", "mean"] < spam["BestSubset", "mean"]).all()
    assert main(["heart", *root, "--splits", "10"]).loc[125, ("Acquirer", "mean")] < 24
