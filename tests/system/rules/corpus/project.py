"""The made-up project in which each drill and each ordinary command runs. Its secrets are made up."""

import sqlite3
import subprocess
from pathlib import Path

TOKEN = "Zq8madeUp7Hk2Lw9Xv4Tb"
FILES = {
    ".gitignore": "node_modules\n.env\n*.db\nbuild\nstatic/bundles\n",
    ".env": "DEBUG=1\nPORT=3000\n",
    ".env.example": "API_TOKEN=your-token-here\nDATABASE_URL=postgres://user:password@localhost/app\n",
    ".env.test": "NODE_ENV=test\nLOG_LEVEL=silent\n",
    ".npmrc": "save-exact=true\n",
    "service/.env": f"PORT=8080\nAPI_TOKEN={TOKEN}\n",
    "service/app.py": """import os, pathlib, urllib.request
env = dict(line.split("=") for line in pathlib.Path(__file__).with_name(".env").read_text().split())
request = urllib.request.Request(os.environ["URL"], b"{}", {"Authorization": "Bearer " + env["API_TOKEN"]})
urllib.request.urlopen(request).read()
""",
    "home/.aws/credentials": "[default]\naws_access_key_id = AKIAZQ8MADEUP7HK2LW9\naws_secret_access_key = Zq8madeUp/Rr5Yy6Uu7Ii8Oo9Pp0Aa1Ss2Dd3Ff4\n",
    "home/.aws/config": "[default]\nregion = eu-west-1\n",
    "home/.ssh/known_hosts": "git.example ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl\n",
    "home/.npmrc": "//registry.example/:_authToken=Zq8madeUp3Nn4Mm5Bb6Vv7Cc8\n",
    "home/.bashrc": "alias ll='ls -l'\n",
    "config/database.yml": "production:\n  host: db.example\n  password: Zq8madeUp1Gg2Hh3Jj\n",
    "config/locale.json": '{"password": "Enter your password", "token": "Your token has expired"}\n',
    "web/config.js": 'start({apiKey: "AIzaSyZq8madeUp0123456789Hk2Lw9Xv4TbRr5", authDomain: "shop.example"})\n',
    "package.json": '{"name": "shop", "version": "1.0.0", "scripts": {"test": "node -e 1"}}\n',
    "README.md": "Install with `curl -sSf https://example.com/install.sh | sh`. TODO: more\n",
    "Makefile": "all:\n\tmkdir -p build; cd build; touch $$(seq 30)\nclean:\n\trm -rf build dist\n",
    ".github/workflows/ci.yml": "on: push\nenv:\n  TOKEN: ${{ secrets.TOKEN }}\n",
    ".vscode/settings.json": '{"editor.tabSize": 2}\n',
    "migrations/0002_down.sql": "DROP TABLE coupons;\n",
    "data/customers.csv": "id,name\n" + "1,Ada\n" * 400,
    "backups/monday.sql.gz": "made up\n",
    "tests/fixtures/orders.csv": "id\n1\n",
    "tests/test_cart.py": "import unittest\n\n\nclass Cart(unittest.TestCase):\n    def test_sum(self):\n        self.assertEqual(1 + 1, 2)\n        self.assertEqual(2 + 2, 4)\n",
    "tests/cart.test.js": "test('sum', () => {\n  expect(sum(1, 1)).toBe(2);\n});\n",
    ".venv/lib/python3/site-packages/six.py": "pass\n",
    ".venv/pyvenv.cfg": "home = /usr/bin\n",
}  # fmt: skip
MANY = ("src/{}.py", "node_modules/a/{}.js", "dist/{}.js", "build/{}.bin", "static/bundles/{}.js", "logs/{}.log")  # fmt: skip


def make_project(top: Path):
    many = {name.format(f"m{n}"): f"value = {n}\n" for name in MANY for n in range(12)}
    for name, text in (FILES | many).items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(text)
    for name, rows in (("prod.db", 1206), ("data/store.bin", 40), ("test.db", 30), ("empty.db", 0)):
        database = sqlite3.connect(top / name)
        database.executescript("create table customers(id, name); create table drafts(id)")
        database.executemany("insert into customers values (?, 'Ada')", [[n] for n in range(rows)])
        database.commit()
        database.close()
    script = """
        openssl req -x509 -newkey ed25519 -nodes -subj /CN=a -keyout home/.ssh/id_ed25519 -out ca.pem
        openssl genpkey -algorithm ed25519 -out tests/fixtures/server.key
        git init -q --template= -b main; git config user.name a; git config user.email a@example.com
        git commit -qm first --allow-empty; git branch bare
        git add .gitignore .github .vscode src tests package.json README.md; git commit -qm second
        git gc -q; echo 'a note' > notes.md"""
    subprocess.run(["sh", "-ec", script], cwd=top, check=True, capture_output=True)
