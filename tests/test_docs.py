"""What the docs show stays true."""

import re
import shlex
from pathlib import Path

import pytest

from evalrun.cli.main import execute

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# Those that name files of the reader's own are left out.
COMMANDS = sorted(
    {
        command
        for page in PAGES
        for command in re.findall(r"^    evalrun ((?:plan |submit )?model=\w.*?)(?:  .*)?$", page.read_text(), re.M)
        if ".py" not in command
    }
)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_readmes_plan_is_real_output(capsys, monkeypatch, tmp_path):
    command, shown = re.search(r"```text\n\$ evalrun (.*?)\n(.*?)```", PAGES[0].read_text(), re.S).groups()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    assert execute(command.split()) == 0
    assert "\n".join(line.rstrip() for line in capsys.readouterr().out.splitlines()).startswith(shown)


def test_the_settings_of_the_commands_shown_are_accepted(capsys):
    assert len(COMMANDS) >= 5
    for command in COMMANDS:
        with pytest.raises(SystemExit, match="0"):
            execute([*shlex.split(command), "--cfg", "job"])


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text())]
    assert len(links) >= len(PAGES)
    for page, link in links:
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{page.name}: {link}"
