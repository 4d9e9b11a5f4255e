import tempfile
from contextlib import contextmanager

import pytest

from box import Box


def describe(box):
    """pytest shows this only for a test that failed."""
    for name in box.terminals:
        print(f"--- {name}\n" + "\n".join(filter(str.strip, box.screen(name).split("\n"))))
    print(*(request[-1] for request in box.requests()[-5:]), sep="\n")
    print(box.run("ccsend --list; ccmail log | tail; ps -C ccarm -o args=").stdout)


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
