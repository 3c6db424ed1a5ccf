import pytest

from pyro_kacap.data import find_images


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def found(folder, *names):
    return [path.relative_to(folder).as_posix() for path in find_images(folder / name for name in names)]


def test_folders_are_walked_in_order_without_junk(tmp_path):
    wanted = ["a/1.JPG", "b/1.JPG", "more.zip", "下載 (1).jpg", "下載 (1).png"]
    junk = [".DS_Store", "._x.jpg", "a/Thumbs.db", ".kacap/x.png", "__MACOSX/x.jpg", "a/1.txt", "LICENSE", "x.csv"]
    touch(tmp_path, *reversed(wanted), *junk)
    assert found(tmp_path, "") == wanted


BINS = [
    *("#recycle", "#snapshot/GMT+00-2025.01.01-00.00.01", "a/@eaDir/1.jpg", "@Recycle", "@Recently-Snapshot/GMT+01"),
    *("Network Recycle Bin 1", "~snapshot/hourly.0", "$RECYCLE.BIN/S-1-5-21", "RECYCLER", "FOUND.000", "lost+found"),
    *("@GMT-2025.01.01-00.00.01", "Network Trash Folder", "trashbox", "Catalog Previews.lrdata/0"),
]


@pytest.mark.parametrize("bin_", BINS)
def test_bins_snapshots_and_thumbnails_are_read_only_if_named(tmp_path, bin_):
    touch(tmp_path, "red.jpg", deleted := f"{bin_}/blue.jpg")
    assert found(tmp_path, "") == found(tmp_path, "*") == found(tmp_path, "**/*.jpg") == ["red.jpg"]
    assert found(tmp_path, bin_) == found(tmp_path, f"{bin_}/*.jpg") == found(tmp_path, f"**/{deleted}") == [deleted]


def test_a_persons_folder_with_a_name_like_a_bins_is_read(tmp_path, monkeypatch):
    mine = ["#recycle art/1.jpg", "#summer/1.jpg", "@anna/1.jpg", "snapshots/1.jpg", "trash/1.jpg"]
    doubtful = ["Recycled/1.jpg", "recycle bin/1.jpg"]
    touch(tmp_path, *mine, *doubtful)
    assert found(tmp_path, "") == sorted(mine + doubtful, key=lambda name: name.split("/"))
    monkeypatch.setattr("os.path.ismount", lambda path: path == tmp_path)
    assert found(tmp_path, "") == mine


def test_files_are_yielded_as_given(tmp_path):
    touch(tmp_path, "notes.txt", "a[1].jpg", "a1.jpg")
    names = ["notes.txt", "missing.jpg", "a[1].jpg", "*.png", "x" * 300]
    assert found(tmp_path, *names) == names


def test_wildcards(tmp_path):
    touch(tmp_path, "trip [1]/a.jpg", "trip [1]/._a.jpg", "trip [1]/a.txt", "trip [1]/day/b.jpg")
    both = ["trip [1]/a.jpg", "trip [1]/day/b.jpg"]
    assert found(tmp_path, "trip [1]/*.jpg") == both[:1]
    assert found(tmp_path, "trip [1]/*") == found(tmp_path, "**/*.jpg") == found(tmp_path, "**/*") == both


def test_link_loops_end(tmp_path):
    touch(tmp_path, "a/1.jpg")
    try:
        (tmp_path / "a" / "up").symlink_to(tmp_path, target_is_directory=True)
    except OSError:
        pytest.skip("this account may not make symbolic links")
    assert found(tmp_path, "") == found(tmp_path, "**/*.jpg") == ["a/1.jpg"]


def test_walking_is_lazy(tmp_path):
    touch(tmp_path, "a/1.jpg", "b/1.jpg")
    images = find_images([tmp_path])
    next(images)
    touch(tmp_path, "b/2.jpg")
    assert [path.name for path in images] == ["1.jpg", "2.jpg"]
