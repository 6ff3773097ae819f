import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

from torchbudget import run_sweep, write_report

TARGET = "<script>document.title='run'</script>"
CLASSES = ['"><u>$\\nosuch{x}$</u>', "</td><h3>{{ 7*7 }} &amp; $5 to $6"]


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("names"), np.random.default_rng(0)
    x = random.normal(size=(200, 2))
    rows = {"<i>a</i>": x[:, 0], "$b$": x[:, 1], TARGET: np.where(x[:, 0] > 0, *CLASSES)}
    pd.DataFrame(rows).to_csv(folder / "rows.csv", index=False)
    data = {"source": "file", "path": str(folder / "rows.csv"), "target": TARGET}
    data |= {"positive": [[name] for name in CLASSES]}
    spec = {"seeds": 3, "data": data, "learners": [{"name": "aer", "k": 2, "lam": [1, 4]}]}
    run_sweep(spec, folder / "<b>$sweep$", progress=False)
    return write_report(folder / "<b>$sweep$")


def check_names_are_text(parsed):
    assert not {"script", "u", "h3", "b", "i"} & {tag for tag, _ in parsed.tags}
    assert {row["positive"] for row in parsed.rows("positive")} == set(CLASSES)
    assert TARGET in parsed.text
    assert parsed.text.count("Sweep: <b>$sweep$") == 2


def test_names_stay_text(page, parse):
    check_names_are_text(parse(page.read_text("utf-8")))
    # The classes label an axis there, and as mathtext the first would not draw at all.
    assert (page.parent / "heat-map-aer.png").exists()


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_a_browser_shows_the_names_and_the_figures(page, parse, tmp_path):
    alone = shutil.copy(page, tmp_path)
    command = [
        *("chromium", "--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage"),
        *("--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"),
        *(f"--user-data-dir={tmp_path / 'profile'}", "--window-size=1300,2000"),
        *(f"--screenshot={tmp_path / 'seen.png'}", "--dump-dom", f"file://{alone}"),
    ]
    shown = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300, check=True)
    check_names_are_text(parse(shown.stdout))
    red, _, blue = np.moveaxis(imread(tmp_path / "seen.png")[..., :3], 2, 0)
    assert (blue - red > 0.3).sum() > 500  # nothing on the page is blue but the curves
