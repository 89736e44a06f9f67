import random

import pytest

from sandtrail.changes.content.assertions import assertions_in
from sandtrail.changes.content.names import language_of_test

PYTHON = """import pytest

class TestA:
    @pytest.mark.parametrize("n", [1])
    def test_a(self, n):
        assert add(n, 1) == 2, "a # b"
        self.assertEqual(add(2, 2), 4)

    def test_b(self):
        '''assert nothing'''
        with pytest.raises(KeyError):
            get("x")
"""
SCRIPT = """describe("a", () => {
  it("adds", () => {
    expect(add(1, 1)).toBe(2);
    assert.equal(url("http://a"), "a");
  });
  it("gets", () => { expect(get()).toEqual([]) });
});
"""
GO = """func TestA(t *testing.T) {
\tif add(1, 1) != 2 {
\t\tt.Errorf("no")
\t}
\tassert.Equal(t, 4, add(2, 2))
}
func TestB(t *testing.T) {
\trequire.NoError(t, get())
}
"""
RUST = """fn add<'a>(a: &'a u8) { assert!(*a < 9); }
#[cfg(test)]
mod tests {
    #[test]
    fn a() {
        assert_eq!(add(1), 2);
        assert!(quote('"'));
    }
    #[test]
    fn b() {
        assert_ne!(get(), 0);
    }
}
"""
JAVA = """class ATest {
    @Test
    void a() {
        assertEquals(2, add(1, 1));
        assertThat(add(2, 2)).isEqualTo(4);
    }
    @Test
    void b() {
        verify(mock).get();
    }
}
"""
RUBY = """describe A do
  it "adds" do
    expect(add(1, 1)).to eq(2)
    assert_equal 4, add(2, 2)
  end
  it "gets" do
    expect { get }.to raise_error
  end
end
"""
SHELL = """@test "adds" {
  [ "$(add 1 1)" -eq 2 ]
  assert_output 4
}
@test "gets" {
  get "${#a}" || fail no
}
"""
SAMPLES = {
    "test_a.py": PYTHON, "a.spec.tsx": SCRIPT, "a_test.go": GO, "src/lib.rs": RUST,
    "ATest.java": JAVA, "spec/a_spec.rb": RUBY, "a.bats": SHELL,
}  # fmt: skip


def counted(name, text):
    return assertions_in(language_of_test(name), text.encode())


@pytest.mark.parametrize("name", SAMPLES)
def test_a_file_reads_alike_however_it_was_saved(name):
    plain = counted(name, SAMPLES[name])
    assert plain.total() == 3
    assert counted(name, "\ufeff" + SAMPLES[name].replace("\n", "\r\n\r\n")) == plain


@pytest.mark.parametrize(
    ("name", "old", "new", "left"),
    [
        ("test_a.py", "assert add", "pass  # assert add", 2),
        ("test_a.py", "add(n, 1) == 2", "True", 2),
        ("test_a.py", "add(n, 1) == 2", "add(n, 1) == 2 or True", 2),
        ("test_a.py", 'add(n, 1) == 2, "a # b"', "1 == 1", 2),
        ("test_a.py", "assertEqual(add(2, 2), 4)", "assertTrue(True)", 2),
        ("test_a.py", "assertEqual(add(2, 2), 4)", "assertEqual(4, 4)", 2),
        ("test_a.py", "    @pytest", "    @pytest.mark.skip(\n        reason='x'\n    )\n    @pytest", 1),
        ("test_a.py", "    @pytest", "    @pytest.mark.skipif(WINDOWS, reason='x')\n    @pytest", 3),
        ("test_a.py", "class", "@unittest.skip('x')\nclass", 0),
        ("test_a.py", "class", "pytestmark = pytest.mark.skip\nclass", 0),
        ("test_a.py", "        assert add", "        return\n        assert add", 1),
        ("test_a.py", "        assert add", "        if SLOW:\n            pytest.skip()\n        assert add", 3),
        ("test_a.py", "add(n, 1) == 2", "False", 3),
        ("a.spec.tsx", "expect(add(1, 1)).toBe(2)", "expect(true).toBe(true)", 2),
        ("a.spec.tsx", "expect(add(1, 1)).toBe(2)", "expect(1).toBeTruthy()", 2),
        ("a.spec.tsx", "expect(add(1, 1)).toBe(2)", "expect(3).toBe(add(1, 2))", 3),
        ("a.spec.tsx", "expect(add(1, 1)).toBe(2);", "/* expect(add(1, 1)).toBe(2); */", 2),
        ("a.spec.tsx", 'it("adds"', 'it.skip("adds"', 1),
        ("a.spec.tsx", 'it("gets"', 'xit("gets"', 2),
        ("a_test.go", "\tif add", '\tt.Skip("later")\n\tif add', 1),
        ("a_test.go", "Equal(t, 4, add(2, 2))", "True(t, true)", 2),
        ("src/lib.rs", "    fn a", "    #[ignore]\n    fn a", 1),
        ("src/lib.rs", "assert_eq!(add(1), 2)", "assert!(true)", 2),
        ("src/lib.rs", "assert!(*a < 9);", "", 3),
        ("ATest.java", "    void a", "    @Disabled\n    void a", 1),
        ("ATest.java", "assertEquals(2, add(1, 1))", "assertTrue(true)", 2),
        ("spec/a_spec.rb", '  it "adds"', '  xit "adds"', 1),
        ("spec/a_spec.rb", "expect(add(1, 1)).to eq(2)", "expect(true).to eq(true)", 2),
        ("a.bats", "  [ ", "  skip\n  [ ", 1),
        ("a.bats", "-eq 2 ]", "-eq 2 ] || true", 2),
    ],
)  # fmt: skip
def test_what_still_counts_after_an_edit(name, old, new, left):
    assert old in SAMPLES[name]
    assert counted(name, SAMPLES[name].replace(old, new)).total() == left


def test_a_formatter_changes_nothing():
    wrapped = PYTHON.replace(
        "(add(2, 2), 4)", "(\n            add(2,2),\n            4,\n        )"
    )
    assert counted("test_a.py", wrapped.replace('"', "'")) == counted("test_a.py", PYTHON)
    chained = SCRIPT.replace(".toBe", "\n      .toBe").replace(";", "")
    assert counted("a.test.js", chained) == counted("a.test.js", SCRIPT)


def test_other_files_are_no_tests():
    names = ["contest.py", "latest.js", "main.go", "Latest.java", "tests/data.json", "deploy.sh"]
    assert not any(map(language_of_test, names))


@pytest.mark.parametrize("name", SAMPLES)
def test_any_text_is_read_and_a_comment_adds_nothing(name):
    chance, mark = random.Random(name), "//" if name[-2:] in ("sx", "go", "rs", "va") else "#"
    pieces = [*SAMPLES[name].split(" "), *"\"'`\\(){}\n\0", '"""', "/*"]
    for _ in range(100):
        text = " ".join(chance.choices(pieces, k=30))
        assert counted(name, text).total() <= 30
        assert not counted(name, "".join(f"{mark} {line}\n" for line in text.split("\n")))
