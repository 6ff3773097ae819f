"""Run every example in the manual, each page in an empty directory of its own.

Python blocks share one namespace. A TOML block whose first line is ``# NAME.toml`` is written to
that file. Shell blocks are run. Console blocks, for commands that take minutes or need a cluster
or a GPU, are not; their ``torchbudget`` lines are parsed.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from torchbudget import cli

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


@every_page
def test_examples_run(page, tmp_path, monkeypatch, data_file):
    if '"processed.cleveland.data"' in page.read_text():
        shutil.copy(data_file("tabular/processed.cleveland.data"), tmp_path)
    if '"source": "mnist"' in page.read_text():
        monkeypatch.setenv("TORCHBUDGET_DATA", str(data_file("MNIST").parent))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    namespace = {"__name__": "__main__"}
    for language, code in blocks(page):
        assert language in ("python", "toml", "sh", "console", "text")
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        elif language == "toml":
            name = re.match(r"# (\S+\.toml)\n", code)
            assert name, f"this spec has no file name, so nothing runs it:\n{code}"
            Path(name[1]).write_text(code)
        elif language == "sh":
            done = subprocess.run(["bash", "-ec", code], capture_output=True, text=True)
            assert done.returncode == 0, f"{code}\n{done.stdout}{done.stderr}"


@every_page
def test_commands_that_are_not_run_exist(page):
    commands = typer.main.get_command(cli.app).commands
    lines = (line for kind, code in blocks(page) if kind == "console" for line in code.split("\n"))
    for line in lines:
        words = shlex.split(line.removeprefix("$ ").rstrip("\\"), comments=True)
        if words and words[0].startswith(("scripts/", "examples/")):
            assert (ROOT / words[0]).exists()
        if words[:1] == ["torchbudget"]:
            flags = {flag for parameter in commands[words[1]].params for flag in parameter.opts}
            assert {word for word in words if word.startswith("--")} <= flags


@every_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
