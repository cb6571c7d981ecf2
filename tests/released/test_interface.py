"""A program written against a release keeps working: today's code may only add to what `record.py` found there."""

import pytest

import lightning_swem
from tests.helpers import read_json
from tests.released import record


def recorded(part):
    releases = {path.parent.name: read_json(path)[part] for path in sorted(record.HERE.glob("*/interface.json"))}
    assert releases
    entries = [pytest.param(*item, id=f"{name}/{item[0]}") for name, one in releases.items() for item in one.items()]
    return pytest.mark.parametrize(("name", "released"), entries)


def broken_calls(released, today):
    """The parameters that are gone, moved or changed, or that are new and must be given."""
    optional = {item.partition("=")[0]: item for item in today if "=" in item}
    released = [optional.get(item, item) for item in released]  # one that had to be given may have gained a default
    by_place = [[item for item in listed if item.startswith("POSITIONAL")] for listed in (released, today)]
    moved = [item for place, item in enumerate(by_place[0]) if by_place[1][place : place + 1] != [item]]
    changed = [item for item in released if item not in today and item not in moved]
    return moved + changed + [item for item in today if item not in released and not {"=", "*"} & set(item)]


@pytest.mark.parametrize(
    ("today", "broken"),
    [
        (lambda a, b=1, new=0, *, newer=0, c=2: None, 0),
        (lambda a, new=0, b=1, *, c=2: None, 1),
        (lambda a, b=1, *, c=3: None, 1),
        (lambda a, *, b=1, c=2: None, 1),
        (lambda a, b=1, *, c=2, new: None, 1),
    ],
)
def test_the_comparison_allows_only_additions(today, broken):
    assert len(broken_calls(record.parameters(lambda a, b=1, *, c=2: None), record.parameters(today))) == broken


@recorded("names")
def test_a_name_keeps_its_parameters(name, released):
    assert name in lightning_swem.__all__
    value = getattr(lightning_swem, name)
    if "parameters" in released:
        assert broken_calls(released["parameters"], record.parameters(value)) == []


def test_bad_input_is_still_a_value_error():
    assert issubclass(lightning_swem.InputError, ValueError)


@pytest.fixture(scope="module")
def examples():
    return record.examples()


@recorded("members")
def test_the_members_that_the_manual_named(name, released, examples):
    today = {member: record.member(examples[name], member) for member in released}
    for member, parameters in released.items():
        assert (today[member] is None) == (parameters is None), member
        assert broken_calls(parameters or [], today[member] or []) == [], member


@recorded("commands")
def test_a_command_keeps_its_flags_and_their_choices(name, released):
    today = record.commands()[name]
    for flag, facts in released.items():
        if today[flag].get("values") in ("+", "*"):  # it took one, and now takes several too
            facts = facts | {"values": today[flag]["values"]}
        assert today[flag] | {"choices": None} == facts | {"choices": None}, flag
        if "choices" in today[flag]:
            assert set(facts["choices"]) <= set(today[flag]["choices"]), flag
    assert [flag for flag in today.keys() - released.keys() if today[flag].get("required")] == []
