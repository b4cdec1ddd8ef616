"""Rerun benchmarks, and rewrite their tables in docs/benchmarks.md.

A section of that page lies between ``<!-- run: SCRIPT ARGUMENTS -->`` and ``<!-- end -->``, and
contains the Markdown tables that the command prints. One that opens with ``<!-- run if named: ...``
is long, or needs a GPU.
"""

import argparse
import re
import subprocess
import sys
import time
from pathlib import Path

DIRECTORY = Path(__file__).resolve().parent
PAGE = DIRECTORY.parent / "docs/benchmarks.md"
# A section without an end marker must not extend into the next one.
SECTION = re.compile(
    r"^<!-- run(?P<long> if named)?: (?P<command>.+) -->\n"
    r"(?P<tables>(?:\|.*\n|\n)*)(?P<end><!-- end -->)?",
    re.MULTILINE,
)


def select_commands(page, names):
    """Return the commands that have one of the names as their script or as an argument."""
    tokens_by_command = {}
    for section in SECTION.finditer(page):
        if not section["end"]:
            raise ValueError(f"Only tables may come between {section['command']} and <!-- end -->.")
        if names or not section["long"]:
            tokens_by_command[section["command"]] = {*section["command"].replace(".py", "").split()}
    names = [{*name.replace(".py", "").split()} for name in names]
    if unknown := [
        name for name in names if not any(name <= tokens for tokens in tokens_by_command.values())
    ]:
        raise ValueError(f"No section is named {' '.join(unknown[0])}. See --list.")
    return [
        command
        for command, tokens in tokens_by_command.items()
        if not names or any(n <= tokens for n in names)
    ]


def replace_tables(page, command, output):
    """Return the page with the tables in a command's output as its section."""
    tables = "\n".join(re.findall(r"(?:^\|.*\n)+", output, re.MULTILINE))
    if not tables:
        raise ValueError("it printed no table.")
    start, end = next(s.span("tables") for s in SECTION.finditer(page) if s["command"] == command)
    return f"{page[:start]}\n{tables}\n{page[end:]}"


def regenerate_section(command):
    arguments = [sys.executable, *command.split()]
    output = subprocess.check_output(arguments, cwd=DIRECTORY, encoding="utf-8")
    PAGE.write_text(replace_tables(PAGE.read_text("utf-8"), command, output), "utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="such as features, huge or 'nuclei speed'")
    parser.add_argument("--list", action="store_true", help="show the sections, and run nothing")
    options, page, failed = parser.parse_args(), PAGE.read_text("utf-8"), []
    if options.list:
        for section in SECTION.finditer(page):
            print(section["command"], "(if named)" * bool(section["long"]))
        sys.exit()
    try:
        commands = select_commands(page, options.names)
    except ValueError as error:
        parser.error(str(error))
    for command in commands:
        start = time.perf_counter()
        try:
            regenerate_section(command)
            print(f"{command}: {time.perf_counter() - start:.0f} s", flush=True)
        except (subprocess.CalledProcessError, ValueError) as error:
            print(f"{command}: {error}", flush=True)
            failed.append(command)
    sys.exit(
        f"These commands failed, and their tables are unchanged: {', '.join(failed)}."
        if failed
        else 0
    )
