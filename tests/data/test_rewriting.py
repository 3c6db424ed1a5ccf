"""Rewriting a file keeps all but its contents, sees any change, and survives a kill or a full disk."""

import errno
import os
import shutil
import stat
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from pyro_kacap.data.rewriting import ChangedError, Original, attributes, in_place, original
from pyro_kacap.errors import DataError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="owners, access lists and attributes are Linux's")
as_root = pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid() != 0, reason="only root can be others")

OLD, NEW, THEN = b"old words " * 20, b"NEW WORDS, AND MORE " * 30, 1_300_000_000_123_456_789
ANNA, BEN, STAFF = 40_001, 40_002, 40_010
ACCESS, DEFAULT = "system.posix_acl_access", "system.posix_acl_default"
CHILD = """
import logging, os, sys
from pathlib import Path
from pyro_kacap.data.rewriting import ChangedError, Original, in_place
logging.basicConfig(stream=sys.stdout)
file, NEW = Path({file!r}), {new!r}
if {user}:
    os.setgroups([{staff}]), os.setgid({user}), os.setuid({user})
def rewrite(data=NEW, **options):
    with Original(file, keep_date=True).rewriting(**options) as out:
        out.write(data)
def die_half_way(target, log, start, size):
    log.seek(start), target.seek(0), target.write(log.read(size // 2 + 1))
    os._exit(9)
"""


@pytest.fixture
def file():
    """In a folder that other accounts can reach."""
    folder = Path(tempfile.mkdtemp())
    (file := folder / "table.csv").write_bytes(OLD)
    os.utime(file, ns=(THEN, THEN))
    yield file
    shutil.rmtree(folder)


@pytest.fixture(params=["swapped", "linked", "on another system"])
def any_file(request, file, tmp_path, monkeypatch):
    if request.param == "linked":
        os.link(file, file.with_name("link"))
    if request.param == "on another system":
        monkeypatch.setattr(attributes, "CAN_BE_COPIED", False)
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    return file


def rewrite(file, data=NEW, **options):
    with Original(file, **options).rewriting() as out:
        out.write(data)


def start(file, code, user=0):
    program = CHILD.format(file=str(file), new=NEW, user=user, staff=STAFF) + code
    return subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def run(file, code, user=0, exit_code=0):
    said, _ = (child := start(file, code, user)).communicate()
    assert child.returncode == exit_code
    return said


def hidden(file):
    return sorted(file.parent.glob(".*"))


def set_attribute(path, name, value):
    try:
        os.setxattr(path, name, value)
    except OSError:
        pytest.skip(f"the drive has no {name}")


def lets_read(user):
    """An access list: the owner reads and writes, that user reads, and the group and others do nothing."""
    entries = (1, 6, -1), (2, 4, user), (4, 0, -1), (16, 4, -1), (32, 0, -1)
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


def looks(path):
    found = path.stat()
    return found.st_uid, found.st_gid, found.st_mode, {name: os.getxattr(path, name) for name in os.listxattr(path)}


def share(file):
    for path, mode in ((file.parent, 0o770), (file, 0o660)):
        os.chown(path, ANNA, STAFF), path.chmod(mode)


@pytest.mark.parametrize("data", [NEW, b"short"])
def test_all_but_the_contents_stays(any_file, data):
    file = any_file
    if os.geteuid() == 0:
        os.chown(file, ANNA, STAFF)
    set_attribute(file, "user.rating", b"5"), set_attribute(file, ACCESS, lets_read(BEN))
    (alias := file.with_name("alias")).symlink_to(file.name)
    before = looks(file)
    rewrite(alias, data, keep_date=True)
    assert (file.stat().st_mtime_ns, file.stat().st_atime_ns, looks(file)) == (THEN, THEN, before)
    assert alias.is_symlink() and {path.read_bytes() for path in file.parent.iterdir()} == {data}
    assert not hidden(file)
    rewrite(file)
    assert file.stat().st_mtime_ns > THEN


@pytest.mark.parametrize("mode", [0o600, 0o640])
def test_a_folders_default_access_list_and_group_reach_neither_the_file_nor_its_copy(file, mode, monkeypatch):
    file.chmod(mode)
    if os.geteuid() == 0:
        os.chown(file.parent, -1, STAFF), file.parent.chmod(0o2755)
    set_attribute(file.parent, DEFAULT, lets_read(BEN))
    before, seen, give = looks(file), [], attributes.give
    monkeypatch.setattr(attributes, "give", lambda made, *rest: seen.append(os.fstat(made)) or give(made, *rest))
    with Original(file).rewriting(lambda finished: seen.append(looks(finished))):
        pass
    assert stat.S_IMODE(seen[0].st_mode) == 0o600
    assert seen[1] == looks(file) == before


def test_a_new_file_gets_the_usual_permissions_and_its_folders(file):
    usual = os.umask(0o027)
    try:
        rewrite(new := file.parent / "more" / ("n" * 250))
    finally:
        os.umask(usual)
    assert (new.read_bytes(), stat.S_IMODE(new.stat().st_mode)) == (NEW, 0o640)


def edit_unseen(file):
    file.write_bytes(OLD.upper())
    os.utime(file, ns=(THEN, THEN))


@pytest.mark.parametrize("change", [edit_unseen, Path.unlink, lambda file: file.chmod(0o604)])
@pytest.mark.parametrize("early", [True, False])
def test_any_change_is_seen_and_stays(any_file, change, early):
    file, read = any_file, Original(any_file)
    if early:
        change(file)
    with pytest.raises(ChangedError, match=r"table\.csv"), read.rewriting(lambda _: early or change(file)) as out:
        out.write(NEW)
    with pytest.raises(ChangedError):
        read.remove()
    assert not hidden(file) and (not file.exists() if change is Path.unlink else file.read_bytes().lower() == OLD)


def test_a_change_is_seen_on_a_drive_whose_dates_do_not_move(file, monkeypatch):
    read, frozen = Original(file), file.stat()
    edit_unseen(file)
    monkeypatch.setattr(os, "fstat", lambda descriptor: frozen)
    with pytest.raises(ChangedError):
        read.remove()


def test_a_file_that_somebody_made_meanwhile_stays_and_an_unchanged_one_is_removed(file):
    read = Original(new := file.with_name("new.txt"))
    new.write_text("Mine.")
    with pytest.raises(ChangedError), read.rewriting() as out:
        out.write(NEW)
    assert new.read_text() == "Mine."
    Original(new).remove()
    assert not new.exists()


@pytest.mark.parametrize("kind", ["swapped", "linked", "new"])
def test_of_several_processes_one_wins(file, kind):
    names = [file] * 3
    if kind == "new":
        file.unlink()
    if kind == "linked":
        (file.parent / "other").mkdir()
        os.link(file, other := file.parent / "other" / "link")
        names[0] = other
    code = """
import time
from pyro_kacap.data.rewriting import original
state_of = original._state_of_open if file.exists() else original._state_of
slowly = lambda file: (state_of(file), time.sleep(0.2))[0]  # so that without a lock all would pass the check
setattr(original, state_of.__name__, slowly)
try:
    rewrite(str(os.getpid()).encode(), before_commit=lambda _: (print(flush=True), input()))
    print(os.getpid())
except ChangedError:
    pass
"""
    children = [start(name, code) for name in names]
    for child in children:
        child.stdout.readline()
    for child in children:
        print(file=child.stdin, flush=True)
    assert "".join(child.communicate()[0] for child in children).split() == [file.read_text()]
    assert not list(file.parent.rglob(".*"))


def test_what_a_killed_process_left_is_private_and_goes_but_a_live_ones_stays(file):
    file.chmod(0o600)
    child = start(file, "rewrite(before_commit=lambda _: (print(flush=True), input()))")
    child.stdout.readline()
    file.with_name(f".kacap-{child.pid}-140000.partial").write_bytes(NEW)  # as earlier versions name them
    Original(file.with_name("other.txt"))
    assert len(hidden(file)) == 2
    child.kill(), child.communicate()
    assert [stat.S_IMODE(path.stat().st_mode) for path in hidden(file) if "140000" not in path.name] == [0o600]
    Original(file.with_name("other.txt"))
    assert (hidden(file), file.read_bytes()) == ([], OLD)


def test_a_large_folder_is_not_listed_for_each_file(file, monkeypatch):
    listings = []

    def listing(folder):
        listings.append(time.sleep(0.02))
        return ["a.jpg"] * 50_000

    with monkeypatch.context() as patched:
        patched.setattr(original.os, "listdir", listing)
        for number in range(100):
            Original(file.with_name(f"{number}.txt"))
    assert len(listings) < 3


@pytest.mark.parametrize("data", ["NEW", "b'short text'"])
@pytest.mark.parametrize("asked", ["table.csv", "link"])
def test_a_kill_while_writing_in_place_is_undone_by_the_next_reader(file, data, asked, caplog):
    file.chmod(0o640), os.link(file, file.with_name("link"))
    run(file, f"in_place._fill = die_half_way; rewrite({data})", exit_code=9)
    assert file.read_bytes() != OLD and [looks(path) for path in hidden(file)] == [looks(file)]
    Original(file.with_name(asked))
    assert (file.read_bytes(), file.stat().st_mtime_ns, hidden(file)) == (OLD, THEN, [])
    assert "as it was before" in caplog.text


def test_a_kill_at_any_line_leaves_the_old_contents_or_the_new(file):
    code = """
def trace(frame, event, argument):
    global left
    if "rewriting" in frame.f_code.co_filename:
        if (left := left - (event == "line")) < 0:
            os._exit(9)
        return trace
logging.disable()
old, then = file.read_bytes(), file.stat().st_mtime_ns
for linked in (False, True):
    if linked:
        os.link(file, file.with_name("link"))
    status, line = 9, 0
    while status:
        file.write_bytes(old), os.utime(file, ns=(then, then))
        left = line = line + 1
        if not os.fork():
            sys.settrace(trace), rewrite(), os._exit(0)
        status = os.waitstatus_to_exitcode(os.wait()[1])
        Original(file)
        assert status in (0, 9) and file.read_bytes() in (old, NEW) and file.stat().st_mtime_ns == then, line
        assert not list(file.parent.glob(".*")), line
    assert line > 50 and file.read_bytes() == NEW
"""
    run(file, code)


def test_a_save_after_a_kill_is_not_undone_and_the_old_contents_are_kept_too(file, caplog):
    file.chmod(0o600), os.link(file, file.with_name("link"))
    run(file, "in_place._fill = die_half_way; rewrite()", exit_code=9)
    file.write_bytes(saved := file.read_bytes().replace(b"MORE", b"mine"))
    Original(file)
    [kept] = hidden(file)
    assert (file.read_bytes(), kept.read_bytes(), looks(kept)) == (saved, OLD, looks(file))
    assert kept.name in caplog.text


def test_a_full_disk_loses_nothing_and_names_the_file(any_file, monkeypatch):
    file, fsync, allowed = any_file, os.fsync, 0

    def filling(descriptor):
        calls.append(descriptor)
        if len(calls) == allowed + 1:
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", filling)
    for allowed in range(5):
        calls = []
        file.write_bytes(OLD)
        try:
            rewrite(file)
        except OSError as error:
            assert (error.filename, file.read_bytes()) == (str(file), OLD)
        else:
            assert allowed and file.read_bytes() == NEW
        assert not hidden(file) and not list(in_place.working_folder(file).glob(".*"))


def test_a_write_that_fails_in_the_buffer_names_the_file(file):
    code = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
try:
    rewrite()
except OSError as error:
    print(error)
"""
    assert run(file, code).endswith(f": '{file}'\n")
    assert (file.read_bytes(), hidden(file)) == (OLD, [])


@as_root
def test_a_colleagues_file_stays_theirs_and_the_date_that_is_lost_is_said_first(file):
    share(file), set_attribute(file, "user.rating", b"5")
    before = looks(file)
    said = run(file, "rewrite(before_commit=lambda _: print('COMMIT'))", BEN)
    assert (file.read_bytes(), looks(file), hidden(file)) == (NEW, before, [])
    assert said.index("cannot keep its date, 2011-03-1") < said.index("COMMIT")


@as_root
def test_a_colleague_repairs_what_a_kill_left(file):
    share(file)
    run(file, "in_place._fill = die_half_way; rewrite()", BEN, exit_code=9)
    run(file, "Original(file)", ANNA)
    assert (file.read_bytes(), file.stat().st_mtime_ns, hidden(file)) == (OLD, THEN, [])


@as_root
def test_a_group_that_its_owner_is_not_in_stays_and_no_other_group_sees_the_copy(file):
    share(file), os.chown(file, ANNA, STAFF + 1)
    before = looks(file)
    assert run(file, "rewrite(before_commit=lambda copy: print(oct(copy.stat().st_mode)))", ANNA) == "0o100600\n"
    assert (file.read_bytes(), looks(file), file.stat().st_mtime_ns) == (NEW, before, THEN)


def test_a_read_only_file_is_refused(file):
    if user := ANNA * (os.geteuid() == 0):
        share(file)
    file.chmod(0o444)
    assert str(file) in run(file, "try: rewrite()\nexcept PermissionError as error: print(error)", user)
    assert (file.read_bytes(), hidden(file)) == (OLD, [])


@as_root
def test_a_strangers_journal_in_a_public_folder_changes_nothing(file):
    os.link(file, file.with_name("link"))
    run(file, "in_place._fill = die_half_way; rewrite()", exit_code=9)
    file.parent.chmod(0o1777), os.chown(hidden(file)[0], BEN, -1)
    before = file.read_bytes()
    with pytest.raises(DataError, match="another account"):
        Original(file)
    assert file.read_bytes() == before


def test_a_pipe_is_neither_read_nor_replaced(file):
    os.mkfifo(pipe := file.with_name("pipe"))
    with pytest.raises(DataError, match="not a file"):
        rewrite(pipe)


@pytest.mark.parametrize(("lock", "program"), [("~$table.csv", "Excel"), (".~lock.table.csv#", "LibreOffice")])
def test_a_spreadsheet_that_has_the_file_open_is_named(file, lock, program, caplog):
    file.with_name(lock).touch()
    with Original(file).rewriting():
        assert f"open in {program}" in caplog.text
