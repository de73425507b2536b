"""Uploading to a disk and over SFTP: a temporary name, a rename, and carrying on."""

import os
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import shardkit
from shardkit.errors import ShardkitWarning
from shardkit.progress import Progress
from shardkit.units import MB
from tests.support.command import run
from tests.support.sftp import serving
from tests.support.uploads import files_in, flip, uploading, write_dataset, write_file
from tools.loopback import HOST, free_port


@pytest.fixture(params=["local", "sftp"])
def url_of(request):
    return str if request.param == "local" else request.getfixturevalue("sftp").url


class After(Progress):
    """Runs `action` once, when so many bytes have gone out."""

    def __init__(self, count, action):
        self.left, self.action = count, action

    def advance(self, amount):
        before, self.left = self.left, self.left - amount
        if self.left <= 0 < before:
            self.action()


def interrupt():
    raise KeyboardInterrupt


def partial_bytes(folder):
    return sum(path.stat().st_size for path in folder.glob(".shardkit-*.partial"))


def test_a_killed_upload_carries_on_within_a_file(url_of, tmp_path):
    dataset = write_dataset(tmp_path / "d", 8, sample_bytes=MB, shard_size="64MB")
    copy = tmp_path / "deep" / "copy"
    with uploading(dataset, url_of(copy), "--limit-rate", "4MB") as process:
        while partial_bytes(copy) < 2 * MB:
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.01)
    assert {name[0] for name in os.listdir(copy)} == {"."}

    done = shardkit.upload(dataset, url_of(copy))
    assert done.reused_bytes >= 2 * MB
    assert done.sent_bytes == done.bytes - done.reused_bytes
    assert files_in(copy) == files_in(dataset)
    assert shardkit.upload(dataset, url_of(copy)).sent_bytes == 0
    assert shardkit.verify(url_of(copy)).ok
    assert shardkit.Dataset(url_of(copy))[5] == shardkit.Dataset(dataset)[5]


@pytest.mark.parametrize("spoiled", ["partial", "source"])
def test_what_was_left_is_used_only_as_far_as_it_is_right(spoiled, url_of, large_file, tmp_path):
    copy = tmp_path / "copy"
    with pytest.raises(KeyboardInterrupt):
        shardkit.upload(large_file.parent, url_of(copy), _progress=After(9 * MB, interrupt))
    [partial] = copy.iterdir()
    flip(partial if spoiled == "partial" else large_file, 4_500_000)
    done = shardkit.upload(large_file.parent, url_of(copy))
    assert files_in(copy) == files_in(large_file.parent)
    assert (4 * MB < done.reused_bytes < 4_500_000) if spoiled == "partial" else done.sent_files


def test_abort_removes_our_temporary_file_and_no_other(url_of, large_file, tmp_path):
    copy = tmp_path / "copy"
    for name in ("ours.pt", "theirs.pt"):
        with pytest.raises(KeyboardInterrupt):
            shardkit.upload(large_file, url_of(copy / name), _progress=After(MB, interrupt))
    assert shardkit.upload(large_file, url_of(copy / "ours.pt"), abort=True).aborted == 1
    assert len(os.listdir(copy)) == 1
    assert shardkit.upload(large_file, url_of(copy / "theirs.pt"), abort=True).aborted == 1


def test_recheck_repairs_a_rotten_shard(url_of, dataset, tmp_path):
    shardkit.upload(dataset, url_of(tmp_path / "copy"))
    flip(tmp_path / "copy" / "shard-000001.tar.zst", 77)
    assert not shardkit.verify(url_of(tmp_path / "copy")).ok
    assert shardkit.upload(dataset, url_of(tmp_path / "copy"), recheck=True).sent_files == 1
    assert files_in(tmp_path / "copy") == files_in(dataset)


def test_a_file_in_the_way_is_an_error_and_stays(url_of, dataset, tmp_path):
    blocker = write_file(tmp_path / "blocker", 5)
    with pytest.raises(shardkit.StorageError, match="in the way"):
        shardkit.upload(dataset, url_of(blocker))
    assert blocker.stat().st_size == 5


@pytest.mark.parametrize("fault", ["kill", "suspend"])
def test_a_session_that_dies_or_hangs_is_replaced(fault, sftp, large_file, tmp_path):
    struck = []

    def strike():
        struck.extend(sftp.sessions())
        for process in struck:
            with suppress(psutil.NoSuchProcess):
                getattr(process, fault)()

    try:
        done = shardkit.upload(
            large_file,
            sftp.url(tmp_path / "copy.pt"),
            _progress=After(6 * MB, strike),
            storage_options={"timeout": 1.5},
        )
    finally:
        for process in struck:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    assert done.retries >= 1
    assert (tmp_path / "copy.pt").read_bytes() == large_file.read_bytes()


@pytest.mark.filterwarnings("ignore:.*known_hosts")
def test_a_server_that_falls_silent_after_the_login_is_given_up(sftp, dataset, tmp_path):
    with serving(tmp_path, "while read -r line; do :; done") as silent:
        options = {"key_filename": str(tmp_path / "user_key"), "timeout": 2, "retry_for": 0}
        with pytest.raises(shardkit.StorageError, match="cannot connect"):
            shardkit.upload(dataset, silent.url(tmp_path / "copy"), storage_options=options)


def test_ssh_config_names_the_host_and_the_key(sftp, dataset, tmp_path):
    ssh = Path.home() / ".ssh"
    (ssh / "id_ed25519").rename(ssh / "box")
    with pytest.raises(shardkit.StorageError, match="Cannot log in"):
        shardkit.upload(dataset, sftp.url(tmp_path / "copy"))
    # The alias is a loopback address too, so a failure here goes nowhere else.
    lines = ["Host 127.0.0.2", f"HostName {HOST}", f"Port {sftp.port}", "IdentityFile ~/.ssh/box"]
    (ssh / "config").write_text("\n".join(lines))
    shardkit.upload(dataset, f"sftp://127.0.0.2{tmp_path}/copy")
    assert files_in(tmp_path / "copy") == files_in(dataset)


def test_a_new_host_is_named_and_a_changed_one_refused(sftp, dataset, tmp_path):
    known_hosts = Path.home() / ".ssh" / "known_hosts"
    other_key = (sftp.folder / "user_key.pub").read_text()
    known_hosts.write_text(f"[{HOST}]:{sftp.port} {other_key}")
    with pytest.raises(shardkit.StorageError, match="host key"):
        shardkit.upload(dataset, sftp.url(tmp_path / "copy"))
    assert not (tmp_path / "copy").exists()
    known_hosts.unlink()
    with pytest.warns(ShardkitWarning, match="SHA256:"):
        shardkit.upload(dataset, sftp.url(tmp_path / "copy"))


def test_no_server_is_one_message_without_the_password(sftp, dataset):
    url = f"sftp://me:hunter2@{HOST}:{free_port()}/data"
    said = run("upload", dataset, url, "--retry-for", "0", status=1).stderr
    assert "cannot connect" in said
    assert "hunter2" not in said
