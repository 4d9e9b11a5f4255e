"""A lead and three lanes with nobody at the keyboard, by the commands of the guide's recipe."""

import re
from pathlib import Path

from box import json_lines, until
from checks import rests
from test_agents import install, pass_hook_review
from test_plugin import on_channel
from test_sight import FAILURE, README, call, patch

GUIDE = (Path(__file__).parents[2] / "docs/guide.md").read_text()
RECIPE = GUIDE.split("\n## Run lanes unattended\n")[1].split("\n## ")[0]
CONFIG, ON_EVENT, *BLOCKS = re.findall(r"```\w+\n(.*?)```", RECIPE, re.DOTALL)
COMMANDS = "".join(BLOCKS).splitlines() + re.findall(r"\| `(.*?)` \|", RECIPE)
LOG = "compiling a line of the log ...\n" * 2048


class Recipe:
    """Hands out each of the guide's commands once."""

    def __init__(self, box):
        self.box, self.unused = box, list(COMMANDS)

    def command(self, start, *steps):
        """The command that starts so. Its quoted text gains the words that make its reader play `steps`."""
        [command] = [command for command in self.unused if command.startswith(start)]
        self.unused.remove(command)
        return re.sub(r'"(.*)"', rf'"\1 {self.box.script(*steps)}"', command) if steps else command

    def step(self, start, *steps):
        return {"shell": self.command(start, *steps)}


def start_lanes(box, recipe):
    box.onboard_claude(permissions={"allow": ["Bash(./hold)"]})
    box.sh("ccmail setup claude --yes")
    install(box, "codex")
    box.write(".config/ccmail/config.toml", f"{CONFIG}notify_after = 1\n")
    box.write("on-event.sh", ON_EVENT)
    box.write("proj/build.log", LOG)
    for name in ("api", "web"):
        box.open(name, recipe.command(f"ccmail new --name {name}"), "❯")
    box.open("codex", recipe.command("ccmail new --agent codex"), "ooks")
    pass_hook_review(box)
    lanes = {name: holder(box, name) for name in ("api", "web", "db")}
    for name in ("api", "web"):
        on_channel(box, lanes[name])
    rests(box, lanes["db"])
    return lanes


def holder(box, name):
    holders = lambda: [row["id"] for row in box.json("ccread --json") if f"@{name}" in row["addresses"]]
    return until(holders, f"@{name} being taken")[0]


def test_a_lead_learns_once_of_all_that_its_lanes_do(box):
    recipe = Recipe(box)
    lanes = start_lanes(box, recipe)
    label = {name: f"@{name} ({lanes[name][:length]})" for name, length in (("api", 8), ("web", 8), ("db", 18))}
    wrap_up = box.script(recipe.step("ccread --overlap"), recipe.step("ccsend @repo --no-wake"))
    # Its long calls set each of its effects on the lead apart, so that requests can be counted.
    api = [
        box.long_call(),
        call("Read", file_path=README),
        call("Edit", file_path=README, old_string="scratch", new_string="api's"),
        recipe.step("ccsend @lead --attach"),
        box.long_call(),
        {"text": f"api is ready, {wrap_up}"},
    ]
    web = [{"shell": "echo working"}, FAILURE]
    db = [
        patch("*** Update File: README\n@@\n scratch project\n+db's line"),
        recipe.step("ccsend @human --ask") | {"input": {"yield_time_ms": 30000}},
        {"text": "kept the old table"},
    ]
    tasks = [recipe.step(f"ccsend @{name}", *steps) for name, steps in (("api", api), ("web", web), ("db", db))]
    box.open("lead", recipe.command("ccmail new --name lead", recipe.step("ccmail watch"), *tasks), "❯")
    assert not recipe.unused
    lead = holder(box, "lead")

    news = [f"| failed: {label['web']}. Its last turn failed", f"| done: {label['db']}. Its last words: kept the old"]
    for line in news:
        box.shown(line)
    assert box.shown("I am away.").count("I am away.") == 1
    box.in_call()
    rests(box, lead)

    before = len(box.requests())
    box.finish_call()
    news.append("| The build fails\n")
    [path] = re.findall(r"/\S+build\.log", box.shown(news[-1]))
    box.in_call()
    rests(box, lead)
    # One follows each of the lane's four calls, and the log costs the lead one.
    assert len(box.requests()) == before + 4 + 1
    assert (len(LOG), box.sh(f"cat {path}"), box.was_shown("compiling")) == (64 << 10, LOG, False)

    before = len(box.requests())
    box.finish_call()
    news += [f"| done: {label['api']}. Its last words: api is ready", "[same checkout]"]
    box.shown(news[-1])
    rests(box, lead)
    quiet = [line for line in box.json("ccmail log --json") if not line["wake"]]
    assert sorted(line["to"] for line in quiet) == sorted(lanes.values())
    states = box.json(f"ccmail status {' '.join(line['id'] for line in quiet)} --wait --timeout 3 --json", code=4)
    assert [line["state"] for line in states] == ["queued"] * 3
    # The lane's last words, the lead's notice and the lead's two calls. The broadcast adds none.
    assert len(box.requests()) == before + 1 + 1 + 2

    known = box.shown(news[-1])
    assert [known.count(line) for line in news] == [1] * len(news)
    assert len(re.findall(r"^\| (?:done|failed|blocked|stopped): ", known, re.MULTILINE)) == 3
    [overlap] = box.json("ccread --overlap --json")
    assert overlap["path"] == "README"
    assert set(overlap["sessions"]) == {lanes["api"], lanes["db"]}
    events = lambda: json_lines((box.home / "events.jsonl").read_text())
    until(lambda: len(events()) > 1, "both rings")
    assert sorted((event["event"], event["id"]) for event in events()) == [
        ("failed", lanes["web"]),
        ("mail", lanes["db"]),
    ]
