"""A kind of key or field that is not in the latest dump, or not in the manual, is a change of the format."""

import re

import pytest

from tests.storage import dump, writer
from tests.support.docs import ROOT

LATEST = 2
# Only there for a moment, or in a crowd, so a dump may or may not have them.
FLEETING = {("NS:{queue:NAME}", field) for field in ("announced", "grace", "issuing")}


def documented():
    """From the tables whose rows start with a key, or with an empty cell for the same key, and then name its fields."""
    kinds, key = set(), None
    for row in re.findall(r"^\|(.*)\|$", (ROOT / "docs/storage.md").read_text("utf-8"), re.MULTILINE):
        first, *others = (cell.strip() for cell in row.split("|"))
        if first:
            key = (found := re.match(r"`(NS:[^`<]+)", first)) and found[1]
        kinds |= {(key, field) for field in ["", *re.findall(r"`(\w+)[<`]", others[0])]}
    return kinds


def test_the_manual_has_each_kind_of_key_and_field_in_the_dump():
    assert (dump.kinds(dump.load(LATEST)["keys"]) | FLEETING) - documented() == set()


@pytest.mark.slow
def test_the_features_store_no_kind_of_key_or_field_that_the_dump_lacks():
    assert dump.kinds(writer.write()["keys"]) - FLEETING - dump.kinds(dump.load(LATEST)["keys"]) == set()
