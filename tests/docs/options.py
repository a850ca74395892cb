"""Prints docs/options.md, from the commands' parsers and the comments in conf/."""

import argparse
import re
from collections import defaultdict
from importlib import import_module

from fl_fair.cli.main import COMMANDS
from fl_fair.core.installation import CONF

TOP = """\
# Options

This page lists every command's options, and then [every setting](#settings) of a run.
`make docs` writes it from the code.

A command exits with 0 on success, 2 for bad input, 1 for a failure and 130 when it is interrupted.
Into a file or a pipe it writes UTF-8, and if that fails, it finishes its work and exits with 1.
"""
SETTINGS = """\
## Settings

Change a setting of `fl-fair run` as in `training.epochs=2`, and add `--cfg job` to see the result.
Text is taken as typed if the override is one shell word, as in `"data.path=loans (1).csv"`.
Hydra's syntax comes first, so `[a,b]` is a list, `a,b` is a sweep, and `"key='a,b'"` is text.

Each entry of `defaults` is a group, whose choices follow below. Their settings go under its name,
as in `partition=dirichlet partition.clients=10`. Within a group, a comment is not repeated.
"""
FORMS = {0: "", "?": "[{}]", "*": "[{} ...]", "+": "{} ..."}  # by `nargs`
# What only Hydra needs in the file of a choice.
PLUMBING = re.compile(r"^(# @package.*|defaults:(\n +-.*)+| *name: \w+| *_target_: null|)\n", re.M)


def parser(command):
    return import_module(f"fl_fair.cli.{command}")._parser()


def table_row(action):
    """argparse's own layout would change with the terminal's width and the version of Python."""
    value = action.metavar or "|".join(action.choices or [action.dest.upper()])
    value = " ".join(value) if isinstance(value, tuple) else value
    value = FORMS.get(action.nargs, "{}").format(value)
    usage = f"{', '.join(action.option_strings)} {value}".strip().replace("|", r"\|")
    return f"| `{usage}` | {action.help % ()} |"


def commands():
    """An option that several commands share stands under the first of them."""
    homes = {}
    for command in COMMANDS:
        own, shared = parser(command), defaultdict(list)
        yield f"## `fl-fair {command}`\n\n{own.description}\n"
        yield "| Argument | Meaning |\n| --- | --- |"
        for group in own._action_groups:
            rows = []
            for action in group._group_actions:
                if action.dest == "help" or action.help == argparse.SUPPRESS:
                    continue
                row = table_row(action)
                if action.option_strings and homes.setdefault(row, command) != command:
                    shared[homes[row]].append(f"`{action.option_strings[-1]}`")
                else:
                    rows.append(row)
            if rows and group not in (own._positionals, own._optionals):
                yield f"| **{group.title[0].upper()}{group.title[1:]}** | |"
            yield from rows
        for home, flags in shared.items():
            yield f"\nAs in [`{home}`](#fl-fair-{home}): {', '.join(flags)}."
        yield ""


def settings():
    primary = (CONF / "config.yaml").read_text(encoding="utf-8")
    yield f"{SETTINGS}\n```yaml\n{primary}```"
    for group in re.findall(r"^  - (\w+):", primary, flags=re.M):
        lines = []
        for path in sorted((CONF / group).glob("*.yaml")):
            lines += ["", f"# --- {group}={path.stem}"]
            for line in PLUMBING.sub("", path.read_text(encoding="utf-8")).splitlines():
                lines.append(line.partition("  # ")[0] if line in lines else line)
        yield "\n".join([f"\n### `{group}`\n\n```yaml", *lines[1:], "```"])


def page():
    return "\n".join([TOP, *commands(), *settings()]) + "\n"


if __name__ == "__main__":
    print(page(), end="")
