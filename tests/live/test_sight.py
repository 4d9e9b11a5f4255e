"""What each agent records of its edits and of an API error, in sessions that `ccmail new --agent` starts."""

import pytest

from box import PROJECT, until
from test_agents import CONFIGS, TERMINALS

FAILURE = {"status": 400}
NEW, README = f"{PROJECT}/new.txt", f"{PROJECT}/README"


def call(tool, **arguments):
    return {"tool": tool, "input": arguments}


def patch(body):
    return {"shell": f"apply_patch <<'EOF'\n*** Begin Patch\n{body}\n*** End Patch\nEOF"}


# The flags that allow edits. Then the steps: write new.txt, and fail to edit README.
AGENTS = {
    "claude": (
        "--allowedTools Write",
        call("Write", file_path="new.txt", content="a"),
        call("Edit", file_path=README, old_string="scratch", new_string="denied"),
    ),
    "codex": (
        "--sandbox workspace-write",
        patch("*** Add File: new.txt\n+a"),
        patch("*** Update File: README\n@@\n-absent\n+b"),
    ),
    "pi": (
        "--tools bash,edit,write",
        call("write", path="new.txt", content="a"),
        call("edit", path="README", edits=[{"oldText": "absent", "newText": "b"}]),
    ),
    "opencode": (
        "--title scripted",
        call("write", filePath="new.txt", content="a"),
        call("edit", filePath=README, oldString="absent", newString="b"),
    ),
    "copilot": (
        "--allow-all",
        call("create", path=NEW, file_text="a"),
        call("edit", path=README, old_str="absent", new_str="b"),
    ),
    "qwen": (
        "--yolo",
        call("write_file", file_path=NEW, content="a"),
        call("edit", file_path=README, old_string="absent", new_string="b"),
    ),
}


def configure(box, agent):
    box.onboard_claude()
    for name, content in CONFIGS.get(agent, {}).items():
        box.write(name, content)


def only_editor(box):
    """The session that wrote new.txt once, and has failed since."""
    [editor] = box.json("ccread --file new.txt --json")
    assert (editor["edits"], editor["path"]) == (1, NEW) and "scripted" in editor["error"]
    box.sh("ccread --file README", code=1)
    return editor


@pytest.mark.parametrize("agent", AGENTS)
def test_edits_and_an_api_error_are_read(box, agent):
    configure(box, agent)
    flags, *steps = AGENTS[agent]
    printed = box.sh(f"ccmail new --agent {agent} --prompt '{box.script(*steps, FAILURE)}' -- {flags}", code=1)
    assert printed.split() == ([] if agent in ("codex", "opencode") else [only_editor(box)["id"]])
    assert only_editor(box)["agent"] == agent


def test_codex_is_resumed_with_a_flag_under_the_id_that_it_chose(box):
    configure(box, "codex")
    session = box.json("ccmail new --agent codex --prompt hello --json -- --sandbox read-only")[0]["id"]
    flags, *steps = AGENTS["codex"]
    box.sh(f"ccmail resume {session} --prompt '{box.script(*steps, FAILURE)}' -- {flags}", code=1)
    assert only_editor(box)["id"] == session
    box.sh(f"ccmail resume {session} --prompt '{box.script()}'")
    assert box.json("ccread --json")[0]["error"] is None


def test_gemini_at_a_terminal_fails_after_its_subagent_has_edited(box):
    configure(box, "gemini")
    box.sh("ccmail setup gemini --yes")
    box.write(".gemini/agents/helper.md", "---\nname: helper\ndescription: helps\n---\nYou help.\n")
    task = box.script(call("write_file", file_path="new.txt", content="a"), call("complete_task", result="done"))
    miss = call("replace", file_path="README", old_string="", new_string="b", instruction="x")
    prompt = box.script(call("invoke_agent", agent_name="helper", prompt=task), miss, FAILURE)
    box.open("gemini", f"ccmail new --agent gemini --name lane --prompt '{prompt}' -- --yolo", TERMINALS["gemini"][1])
    until(lambda: any(row["error"] for row in box.json("ccread --json")), "the error")
    editor = only_editor(box)
    assert (editor["status"], editor["addresses"]) == ("idle", ["@lane"])
