"""The overview, the man page and the completion for bash."""

import os
import pathlib
import re

import pytest

from harness import HEAPTAP, execute, heaptap, program

COMPLETE = r"""
source /usr/share/bash-completion/bash_completion
source <("$0" generate bash-completion)
compopt() { :; }  # It works only under readline.
COMP_LINE=$1 COMP_POINT=${#1}
read -ra COMP_WORDS <<<"${1//=/ = }"
[[ $1 == *' ' ]] && COMP_WORDS+=('')
COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
_heaptap
printf '%s\n' "${COMPREPLY[@]}"
"""


def complete(line):
    return set(execute("bash", "-c", COMPLETE, HEAPTAP, f"heaptap {line}").stdout.splitlines())


def options_by_command():
    overview = heaptap("--help").stdout.split("Examples:")[0]
    return {command: re.findall(r"^  (?:-\w,|   ) (--[\w-]+)", heaptap(command, "--help").stdout,
                                re.MULTILINE)
            for command in re.findall(r"^  (\w+)", overview, re.MULTILINE)}


def test_the_overview_groups_commands_by_question():
    groups = {heading: re.findall(r"^  (\w+)", lines, re.MULTILINE) for heading, lines in
              re.findall(r"^(\w.*)\n((?:  \w+  .*\n)+)", heaptap("--help").stdout, re.MULTILINE)}
    *questions, other = groups
    assert all(heading.endswith("?") for heading in questions)
    assert groups[questions[0]] == ["explain", "scan"]
    assert groups[other][-3:] == ["bench", "events", "generate"]
    assert sum(groups.values(), []) == list(options_by_command())


def test_the_man_page_has_every_command_and_option():
    pathlib.Path("heaptap.1").write_text(heaptap("generate", "man").stdout)
    shown = execute("man", "--warnings=w", "-l", "heaptap.1",
                    env={**os.environ, "MANWIDTH": "100", "LC_ALL": "C.UTF-8"})
    assert shown.stderr == ""
    sections = dict(re.findall(r"^   (\w+)\n((?:\n| {4,}.*\n)*)", shown.stdout, re.MULTILINE))
    commands = options_by_command()
    assert list(sections) == list(commands) and "--format" in commands["report"]
    for command, options in commands.items():
        assert all(option in sections[command] for option in options)


def test_every_command_and_option_completes():
    commands = options_by_command()
    assert complete("") == {*commands, "--help", "--version"}
    for command, options in commands.items():
        assert complete(f"{command} --") == {*options, "--help"}


@pytest.mark.parametrize("line, expected", [
    ("rep", {"report"}),
    ("report a.heap --format p", {"pprof"}),
    ("report a.heap --format=h", {"html"}),
    ("diff -f j", {"json"}),
    ("report ", {"a.heap", "folder"}),
    ("report a.heap --symbols ", {"folder"}),
    ("report a.heap --process ", {""}),
    ("run -o a", {"a.heap"}),
    ("run -o out --stacks=none -- sha256s", {"sha256sum"}),
    ("run --quiet sha256s", {"sha256sum"}),
    ("run -- sha256sum --bin", {"--binary"}),
])
def test_values_complete(line, expected):
    pathlib.Path("a.heap").touch()
    os.mkdir("folder")
    assert complete(line) == expected


def test_process_names_complete_as_text(spawn):
    target = spawn(program("service.c"), "zq$(>made)")
    target.stdout.readline()
    assert complete("top zq") == {r"zq\$\(\>made\)"}
    assert str(target.pid) in complete(f"attach {target.pid}")
    assert not os.path.exists("made")


def test_descriptions_are_wrapped():
    for command in options_by_command():
        description, after = heaptap(command, "--help").stdout.split("\n\n")[1:3]
        assert max(map(len, description.splitlines())) <= 80
        assert after.startswith(("Options:", "Examples:"))


@pytest.mark.parametrize("words, message", [
    (["run", "--quiet=yes", "true"], "--quiet takes no value"),
    (["events", "--raw=1", "-"], "--raw takes no value"),
    (["events", "--raw", "-xy", "-"], "unknown option -x"),
    (["report", "--bogus=1", "a.heap"], "unknown option --bogus=1"),
])
def test_a_bad_option_is_named(words, message):
    assert message in heaptap(*words, status=None).stderr
