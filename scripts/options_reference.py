"""Writes docs/reference/options.md from the options' declaration. Run it after changing one."""

from pathlib import Path

from sandtrail.options.declaration import OPTIONS, Option

PAGE = Path(__file__).parents[1] / "docs/reference/options.md"
INTRODUCTION = """\
# Sandbox options

<!-- scripts/options_reference.py writes this page. -->

`run`, `create` and `mcp` take these flags. The keyword is the option's name in `Sandbox(…)`
and in the REST API's `POST /api/v1/sandboxes`. A flag that starts with `--no-` sets it to `False`.

- **Policy** is its key in a policy file. Your lists add to a policy's; your limits replace its own.
- **REST** is the least role that may give it. Without one, the API does not take it.
- **Also** says where else it is allowed: for any local user in system mode, with `attach`, and with
  `--from SNAPSHOT`, which starts a copy of a snapshot and keeps its other options.

| Flag | Meaning | Keyword | Policy | REST | Also |
|---|---|---|---|---|---|
"""


def row(keyword: str, option: Option) -> str:
    repeats = " (repeatable)" * isinstance(option.default, list | dict)
    places = {
        "system mode": option.local_users,
        "`attach`": option.with_attach,
        "`--from`": option.with_snapshot,
    }
    cells = [
        f"`{option.usage}`",
        option.help.replace("*", "\\*") + repeats,
        f"`{keyword}`",
        f"`{option.policy}`" if option.policy else "",
        option.api or "",
        ", ".join(place for place, is_allowed in places.items() if is_allowed),
    ]
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |\n"


def page() -> str:
    return INTRODUCTION + "".join(row(keyword, option) for keyword, option in OPTIONS.items())


if __name__ == "__main__":
    PAGE.write_text(page())
