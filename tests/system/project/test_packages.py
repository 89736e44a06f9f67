"""What a command installs is there for later commands and cells, and ends with the sandbox."""

import json
import zipfile

from sandtrail import Sandbox
from tests.support import W, matching


def write_wheel(folder, name):
    with zipfile.ZipFile(folder / f"{name}-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", "ANSWER = 42\ndef main(): print(ANSWER)")
        for file, text in {
            "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
            "RECORD": "",
        }.items():
            wheel.writestr(f"{name}-1.dist-info/{file}", text)
    return wheel.filename


def test_commands_and_cells_share_what_pip_installs(sdk_options, at_home, workspace):
    first, second = (write_wheel(workspace, name) for name in ("tiny", "small"))
    with Sandbox(**sdk_options) as box:
        assert box.run_code("1").output.strip() == "1"  # the kernel is older than the package
        assert box.run(f"pip install --no-index {first}").exit_code == 0
        box.run_code(f"%pip install --no-index {second}")
        assert box.run("tiny; python -c 'import small; small.main()'").stdout == "42\n42\n"
        assert box.run_code("import tiny, small; tiny.ANSWER + small.ANSWER").output.strip() == "84"
    with Sandbox(**sdk_options) as box:
        assert "No module named" in box.run("python -c 'import tiny'").stderr


def test_npm_installs_globally(user_of_each, workspace):
    (package := workspace / "hello").mkdir()
    manifest = {"name": "hello", "version": "1.0.0", "bin": "hello.js"}
    (package / "package.json").write_text(json.dumps(manifest))
    (package / "hello.js").write_text("#!/usr/bin/env node\nconsole.log('hello')")
    run = user_of_each.shell("npm install -g --offline --install-links ./hello >&2; hello")
    assert run.stdout == "hello\n"
    user_of_each.run("hello", status=127)


def test_a_command_of_a_mebibyte(sdk_options, each_backend, workspace):
    lines = "".join(f"{number:011} é 'quoted' $HOME \\\n" for number in range(2**15 - 1))
    command = f"cat > big <<'END'\n{lines}END\n#".ljust(2**20 - 2**15 + 1)
    assert len(command.encode()) == 2**20
    with Sandbox(**sdk_options) as box:
        assert box.run(command).exit_code == 0
    assert (workspace / "big").read_text() == lines
    assert matching(each_backend.json_lines("events", box.id), path=f"{W}/big", access="write")
    assert each_backend.show(box.id)["complete"]
