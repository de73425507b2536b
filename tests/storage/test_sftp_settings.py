"""SSH settings as people have them, and servers that allow little."""

import random
from pathlib import Path

import pytest

from shardkit.errors import ShardkitWarning, StorageError
from shardkit.storage.opening import open_store
from tests.support.sftp import serving
from tools.loopback import HOST

DATA = random.Random(0).randbytes(100_000)


@pytest.fixture
def ssh(sftp, tmp_path):
    """The user's ~/.ssh. The server has the file `a` in `tmp_path`."""
    (tmp_path / "a").write_bytes(b"data")
    return Path.home() / ".ssh"


@pytest.mark.filterwarnings("error")
def test_markers_and_bad_lines_in_known_hosts_block_nothing(sftp, ssh, tmp_path):
    other_key = (sftp.folder / "user_key.pub").read_text().strip()
    lines = [f"@cert-authority *.example.org {other_key}", f"@revoked * {other_key}", "a b c", "#"]
    lines += ["host ssh-ed25519 AAAA", (ssh / "known_hosts").read_text().replace(" ", "  ")]
    (ssh / "known_hosts").write_text("\n".join(lines))
    assert open_store(sftp.url(tmp_path)).read("a", 9) == b"data"


def test_a_certificate_authority_vouches_for_nothing_and_a_revoked_key_is_refused(
    sftp, ssh, tmp_path
):
    host_key = (sftp.folder / "host_key.pub").read_text()
    (ssh / "known_hosts").write_text(f"@cert-authority * {host_key}")
    with pytest.warns(ShardkitWarning, match="taken on trust"):
        assert open_store(sftp.url(tmp_path)).read("a", 9) == b"data"
    (ssh / "known_hosts").write_text(f"@revoked * {host_key}")
    with pytest.raises(StorageError, match="revoked"):
        open_store(sftp.url(tmp_path)).read("a", 9)


def test_include_in_the_config_is_followed(sftp, ssh, tmp_path):
    (ssh / "conf.d").mkdir()
    (ssh / "conf.d" / "1 box").write_text(f"Host {HOST}\n  Include ~/.ssh/port\nHost other\n")
    (ssh / "port").write_text(f"Port {sftp.port}\n")
    (ssh / "wrong").write_text(f"Host {HOST}\n  Port 1\n")
    (ssh / "id_ed25519").rename(ssh / "key")
    lines = ["Host other", "Include wrong", "Host *", 'include = "conf.d/* box" absent']
    (ssh / "config").write_text("\n".join([*lines, "IdentityFile ~/.ssh/key", "Port 1"]))
    assert open_store(f"sftp://{HOST}{tmp_path}").read("a", 9) == b"data"

    (ssh / "config").write_text("Include config")
    with pytest.raises(StorageError, match="includes itself"):
        open_store(sftp.url(tmp_path)).read("a", 9)


@pytest.mark.filterwarnings("ignore:.*known_hosts")
def test_a_server_that_refuses_setstat_is_written_to(ssh, tmp_path_factory, tmp_path):
    with serving(tmp_path_factory.mktemp("sshd"), "internal-sftp -P setstat,fsetstat") as server:
        store = open_store(server.url(tmp_path), {"key_filename": str(server.folder / "user_key")})
        for held, start, sent_from in [(DATA * 2, 0, 0), (DATA[:7], 7, 7), (DATA[:7] + b"x", 7, 0)]:
            (tmp_path / "a").write_bytes(held)
            offsets = []
            store.write_from("a", start, lambda at, seen=offsets: seen.append(at) or [DATA[at:]])
            assert ((tmp_path / "a").read_bytes(), offsets) == (DATA, [sent_from])
