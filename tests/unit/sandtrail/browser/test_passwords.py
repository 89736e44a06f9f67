import pytest

from sandtrail.browser.passwords import Passwords, outline, without


@pytest.mark.parametrize(
    ("script", "begun", "ended"),
    [
        ("f('#w').value = 'plum'", "f(…", "f('#w').value = [hidden]"),
        ('w.value = `pl` + "um"; go()', "w.value = …; go()", "w.value = [hidden] + [hidden]; go()"),
        (r"set('x=\x70lum')", "set(…)", "set([hidden])"),
        ("w.value = 4821; a[0]", "w.value = …; a[0]", "w.value = [hidden]; a[0]"),
    ],
)
def test_a_script_is_recorded_without_the_password_that_it_sets(script, begun, ended):
    assert (outline(script), without(["plum", "4821"], script)) == (begun, ended)
    assert without([], script) == script


def test_the_beginnings_of_a_password_are_not_taken_for_passwords():
    passwords = Passwords(None, "")
    for field, value in [("a", "pass"), ("b", "passw"), ("a", "passage"), ("a", ""), ("a", "new")]:
        passwords._note({"id": field, "value": value})
    assert passwords.fresh == ["passw", "passage", "new"]
