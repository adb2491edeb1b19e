"""The profile file as users meet it: old, new, damaged, and written to awkward places."""

import os
import pathlib
import resource
import signal
import stat
import struct
import subprocess

import pytest

import profiles
from harness import HEAPTAP, ROOT, execute, heaptap, needs_root, report
from profiles import process, save, site


@pytest.fixture
def profile():
    return pathlib.Path(save("app.heap", process(site("fill main", size=48, allocations=10))))


def refusal(path):
    result = heaptap("report", path, status=1)
    assert result.stdout == "" and len(result.stderr.splitlines()) <= 2
    return result.stderr


def test_a_profile_of_the_first_release_still_opens():
    """Fails if a field is renamed or an enum reordered, which would spoil every saved profile."""
    saved = report(ROOT / "tests" / "data" / "version-1.heap")
    (first,) = saved["processes"]
    assert (saved["engine"], saved["stop_reason"]) == ("bpf", "target_ended")
    assert (first["name"], first["allocator"], first["ending"]) == (
        "many_stacks", "glibc", "exited")
    assert first["totals"] == {
        "allocations": 3, "allocated_bytes": 63, "frees": 2, "freed_bytes": 47, "failed": 0,
        "unmatched_frees": 0, "live_blocks": 1, "live_bytes": 16, "peak_bytes": 42,
        "lost_blocks": None, "lost_bytes": None}
    assert [each["allocated_bytes"] for each in first["sites"]] == [26, 16, 21]
    assert "main" in [frame["function"] for frame in first["sites"][0]["frames"]]


def test_unknown_sections_and_fields_are_skipped_and_absent_figures_are_null():
    path = save("new.heap", process(site("fill main", novelty=7), colour="blue"),
                extra_sections=profiles.tagged(99, b"from the future"))
    (first,) = report(path)["processes"]
    assert first["sites"][0]["allocations"] == 1
    assert first["memory"]["rss_bytes"] is None and first["sites"][0]["pinned_bytes"] is None


def test_a_newer_version_is_named(profile):
    data = profile.read_bytes()
    profile.write_bytes(data[:8] + struct.pack("<I", 2) + data[12:])
    assert "newer heaptap" in refusal(profile)


@pytest.mark.parametrize("spoil", [
    lambda data: data[:-1], lambda data: data[:14], lambda data: data + b"\0",
    lambda data: data[:60] + bytes([data[60] ^ 1]) + data[61:],
    lambda data: data[:12] + struct.pack("<Q", 2**60) + data[20:],
], ids=["cut", "cut in the header", "appended to", "one bit", "huge size"])
def test_damage_is_named(profile, spoil):
    profile.write_bytes(spoil(profile.read_bytes()))
    assert "app.heap is damaged" in refusal(profile)


@pytest.mark.parametrize("fields", [
    {"allocator": 99}, {"pid": 2**40}, {"sites": [{"stack": 5}]},
    {"region_sites": [{"region": 0}]},
], ids=str)
def test_values_out_of_range_are_refused(fields):
    assert "damaged" in refusal(save("bad.heap", process(**fields)))


def test_a_loss_of_an_unknown_kind_is_not_ignored():
    assert "loss" in refusal(save("new.heap", process(), losses=[0] * 40 + [1]))


def test_a_small_file_cannot_claim_all_memory():
    body = profiles.tagged(profiles.STRINGS, b"") + profiles.tagged(profiles.PROFILE, b"")
    pathlib.Path("bomb.heap").write_bytes(
        profiles.pack(body + profiles.tagged(profiles.PROCESS, b"") * 5_000_000))
    assert "more data than" in refusal("bomb.heap")


def test_other_files_are_not_taken_for_profiles():
    pathlib.Path("empty").touch()
    assert "empty" in refusal("empty")
    assert "not a heaptap profile" in refusal("/dev/zero")
    assert "Is a directory" in refusal(".")
    assert "No such file" in refusal("absent")


def test_a_profile_may_come_through_a_pipe(profile):
    assert b"fill" in heaptap("report", "-", input=profile.read_bytes(), text=False).stdout


def test_a_report_never_replaces_its_profile(profile):
    before = profile.read_bytes()
    os.symlink(profile, "link")
    heaptap("report", profile, "-o", "link", status=2)
    assert profile.read_bytes() == before


def test_output_is_private_and_follows_links(profile):
    os.mkdir("folder")
    os.symlink("report.txt", "folder/link")
    for _ in ("made", "replaced"):
        heaptap("report", profile, "-o", "folder/link")
        assert os.path.islink("folder/link")
        assert stat.S_IMODE(os.stat("folder/report.txt").st_mode) == 0o600
    assert sorted(os.listdir("folder")) == ["link", "report.txt"]


@needs_root
def test_under_sudo_the_output_is_the_users(profile):
    heaptap("report", profile, "-o", "out", env={"SUDO_UID": "1234", "SUDO_GID": "99"})
    assert (os.stat("out").st_uid, os.stat("out").st_gid) == (1234, 99)


def test_a_pipe_is_written_in_place(profile, spawn):
    os.mkfifo("pipe")
    reader = spawn("cat", "pipe")
    heaptap("report", profile, "--format", "folded", "-o", "pipe")
    assert reader.stdout.read() == "main;fill 480\n"
    assert stat.S_ISFIFO(os.stat("pipe").st_mode)


def test_standard_output_by_name_is_appended_to(profile):
    log = pathlib.Path("log")
    log.write_text("before\n")
    with log.open("a") as stream:
        subprocess.run([HEAPTAP, "report", profile, "--format", "folded", "-o", "/dev/fd/1"],
                       stdout=stream, check=True)
    assert log.read_text() == "before\nmain;fill 480\n"


def test_a_failed_write_keeps_the_old_file(profile):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    old = pathlib.Path("out.json")
    old.write_text("precious")
    result = heaptap("report", profile, "--format", "json", "-o", old, status=1,
                     preexec_fn=limit_files)
    assert "cannot write out.json: File too large" in result.stderr
    assert old.read_text() == "precious"
    assert sorted(os.listdir()) == ["app.heap", "out.json"]


def test_a_full_disk_is_an_error(profile):
    result = execute("sh", "-c", f"'{HEAPTAP}' report {profile} >/dev/full", status=1)
    assert "No space left" in result.stderr


@pytest.mark.parametrize("path", ["absent/out", ".", "app.heap/out", ""])
def test_an_unwritable_path_is_an_error(profile, path):
    assert "cannot write" in heaptap("report", profile, "-o", path, status=1).stderr
