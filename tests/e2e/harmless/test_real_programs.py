"""Real programs give the same output and exit status whether they are traced or not."""

import functools
import pathlib
import tempfile

import pytest

from harness import HEAPTAP, PROGRAMS, execute, report

WORDS = "".join(f"{number * 7919 % 1009} word{number}\n" for number in range(2000))

PYTHON = """
import math, select, signal, subprocess, sys, threading
children = [subprocess.Popen(["sleep", f"0.0{n}"]) for n in range(1, 4)]
print(select.epoll().poll(0.2), [child.wait() for child in children])
print(signal.pthread_sigmask(signal.SIG_BLOCK, []), math.fsum(1 / n for n in range(1, 999)))
thread = threading.Thread(target=lambda: print(len({str(n): n for n in range(9999)})))
thread.start(), thread.join(), sys.exit(3)
"""
# The child ends during a read with a timeout, which its ignored SIGCHLD must not interrupt.
PERL = """
use Socket; my %seen; $seen{(split)[0]}++ while <STDIN>;
socketpair my $near, my $far, AF_UNIX, SOCK_STREAM, 0;
setsockopt $near, SOL_SOCKET, SO_RCVTIMEO, pack "qq", 0, 300000;
my $child = fork or select(undef, undef, undef, 0.05), exit 7;
sysread $near, my $byte, 1; print "$!\\n"; waitpid $child, 0;
open my $file, "<", "missing"; print scalar(keys %seen), " ", $? >> 8, " $!\\n"; die "the end\\n"
"""
NODE = """
const child = require("child_process").spawnSync("sh", ["-c", "kill -USR2 $$"]);
const digest = require("crypto").createHash("sha1").update(Buffer.alloc(1 << 22, 1)).digest("hex");
setTimeout(() => { console.log(child.signal, digest); process.exitCode = 4; }, 20);
"""
SQL = """create table t(a, b);
with recursive n(i) as (select 1 union all select i + 1 from n where i < 3000)
insert into t select i, printf('%.*c', i % 50, 'x') from n;
select count(distinct b), avg(a) from t; select * from missing;"""
SHELL = """trap 'echo caught' USR1; kill -USR1 $$; trap -p; umask; ulimit -n; ls /proc/self/fd
yes | head -1; echo "${PIPESTATUS[@]}"; env | grep -v '^_=' | sort | md5sum
grep -E '^Sig(Blk|Ign)' /proc/self/status; exit 5"""
GIT = """git init -q -b main . && cat >words && git add words && git write-tree &&
git grep -c word1 && git cat-file -p 0000000"""

# Each command, and the status that it has untraced.
COMMANDS = {
    "bash": (["bash", "-c", SHELL], 5),
    "python": (["/usr/bin/python3", "-S", "-c", PYTHON], 3),
    "perl": (["perl", "-e", PERL], 2),
    "node": (["node", "-e", NODE], 4),
    "sqlite3": (["sqlite3", ":memory:", SQL], 1),
    "jq": (["jq", "-Rse", 'split("\n") | group_by(length) | map(length) | ., null'], 1),
    "git": (["sh", "-c", GIT], 128),
    "sort": (["sort", "--parallel=2", "-S", "64K", "-T", ".", "-k1,1n", "-k2"], 0),
    "xz": (["sh", "-c", "xz -T2 --block-size=4KiB -1 | xz -dc | cksum"], 0),
    "gcc": (["gcc", "-O2", "-S", "-o", "-", PROGRAMS / "on_demand.c"], 0),
    "make": (["make", "-j2", "-f", "/dev/null", "--no-print-directory",
              "--eval=all: a b; @exit 9", "--eval=a b:; @true"], 2),
    "xmllint": (["xmllint", "-"], 1),
    "timeout": (["timeout", "0.1", "sleep", "30"], 124),
}


def outcome(*command):
    """Runs a command in an empty folder, with the same input and environment each time."""
    with tempfile.TemporaryDirectory() as folder:
        result = execute(*command, status=None, input=WORDS, cwd=folder,
                         env={"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8", "PWD": "/proc/self/cwd"})
    return result.returncode, result.stdout, result.stderr


@functools.cache
def untraced(name):
    return outcome(*COMMANDS[name][0])


def check_unchanged(name, *flags):
    command, status = COMMANDS[name]
    profile = pathlib.Path("trace.heap").absolute()
    assert untraced(name)[0] == status
    assert outcome(HEAPTAP, "run", "-qo", profile, *flags, "--", *command) == untraced(name)
    return report(profile)


@pytest.mark.parametrize("name", COMMANDS)
def test_tracing_changes_neither_output_nor_status(engine, name):
    processes = check_unchanged(name, "--engine", engine)["processes"]
    assert sum(process["totals"]["allocations"] for process in processes) > 0


@pytest.mark.parametrize("name", COMMANDS)
def test_sampling_changes_neither_output_nor_status(name):
    assert check_unchanged(name, "--engine", "preload", "--sample", "4K")["processes"]
