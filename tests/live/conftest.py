import re
import tempfile
from contextlib import contextmanager

import pytest

from box import Box


def describe(box):
    """pytest shows this only for a test that failed."""
    for name in box.terminals:
        # Padding and frames would crowd the cause out of a CI log.
        lines = (" ".join(re.sub("[─-▟]", " ", line).split()) for line in box.screen(name).split("\n"))
        print(f"--- {name}", *filter(None, lines), sep="\n")
    print(*(request[-1] for request in box.requests()[-5:]), sep="\n")
    print(len(box.headers()), "requests reached the model")
    print(box.run("tail -qn 12 ~/.local/share/{kilo,opencode}/log/* | cut -c -200").stdout)
    print(box.run("ccsend --list; ccmail log | tail; ps -u $UID -o stat=,pcpu=,args= | cut -c -150").stdout)


@contextmanager
def new_box():
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        box = Box(directory)
        try:
            yield box
        finally:
            try:
                describe(box)
            finally:
                box.close()


@pytest.fixture
def box():
    with new_box() as box:
        yield box


@pytest.fixture
def other_box():
    with new_box() as box:
        yield box
