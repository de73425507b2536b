"""URLs and `storage_options`."""

import pickle
from pathlib import Path

import pytest

import shardkit
from shardkit.errors import InputError, StorageError, UsageError
from shardkit.storage.opening import open_object, open_store
from tests.support.s3 import on_minio
from tools.local_s3 import KEY, REGION, SECRET


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("", "no location"),
        (None, "no location"),
        ("s3://", "names no bucket"),
        ("s3:///photos", "names no bucket"),
        ("s3://my bucket/photos", "names no bucket"),
        ("s3:/bucket/photos", "Did you mean s3://bucket/photos"),
        ("s3//bucket", "Did you mean s3://bucket"),
        (Path("s3://bucket/photos"), "Pass it as a str"),
        (" s3://bucket", "does not start with a scheme"),
        ("s3://bucket/a/../b", "one of dots"),
        ("s3://key:hunter2@bucket/a", "only a bucket and a prefix"),
        ("s3://127.0.0.1:9000/bucket", "--endpoint-url"),
        ("s4://me:hunter2@bucket/a", "s4:// is unknown"),
        ("sftp:///data", "names no server"),
        ("sftp://me:hunter2@127.0.0.1:port/data", "names no server"),
    ],
)
def test_a_bad_url_is_explained(url, message):
    with pytest.raises(UsageError, match=message) as raised:
        open_store(url)
    assert "hunter2" not in str(raised.value)


def test_spellings_of_one_place(tmp_path):
    assert open_store("S3://bucket/a/").url == open_store("s3a://bucket//a").url == "s3://bucket/a"
    assert open_store(f"file://{tmp_path}").url == str(tmp_path)
    assert open_store("run:1/a").url == str(Path("run:1/a").absolute())
    with pytest.raises(UsageError, match="names no file"):
        open_object("s3://bucket")


@pytest.mark.parametrize("name", ["my data", "é#?", "50%41", "caf\udce9"])
def test_a_file_url_names_its_folder(name, packed, tmp_path):
    folder = tmp_path / name
    assert shardkit.upload(packed, folder.as_uri()).url == str(folder)
    assert open_store(folder.as_uri().replace("///", "//localhost/")).url == str(folder)
    assert open_store(f"file://{folder}").url == str(folder)
    store, file = open_object((folder / "a b").as_uri())
    assert (store.url, file) == (str(folder), "a b")


def test_pack_reads_and_writes_file_urls(tmp_path):
    (source := tmp_path / "my files").mkdir()
    (source / "a.txt").write_text("a")
    shardkit.pack(source.as_uri(), (tmp_path / "my shards").as_uri())
    assert len(shardkit.Dataset(tmp_path / "my shards")) == 1


@pytest.mark.parametrize(("url", "extra"), [("gs://bucket", "gcs"), ("az://container", "azure")])
def test_a_missing_extra_is_named(url, extra, monkeypatch):
    monkeypatch.setattr("shardkit.extras.find_spec", lambda _: None)
    with pytest.raises(InputError, match=rf"shardkit\[{extra}\]"):
        open_store(url)


def test_a_missing_file_system_package_is_named():
    with pytest.raises(InputError, match="not installed"):
        open_store("dropbox://folder")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"endpoint": "x"}, "unknown key 'endpoint'.*endpoint_url"),
        ({"client_kwargs": {"colour": 1}}, "unknown key 'colour'"),
        ({"key": "k"}, "Give both"),
        ({"endpoint_url": "127.0.0.1:9000"}, "expected http://"),
        ({"timeout": 0}, "above zero"),
        ({"retry_for": "long"}, "expected a duration"),
        ({"anon": "False"}, "true or false"),
        ("anon", "expected a dict"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        open_store("s3://bucket", options)


@on_minio
def test_each_way_to_name_a_server_and_keys(s3, bucket, tmp_path, monkeypatch):
    open_store(bucket).write("a", b"data")
    for name in ("ENDPOINT_URL", "ENDPOINT_URL_S3", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY"):
        monkeypatch.setenv(f"AWS_{name}", "http://127.0.0.1:1" if "URL" in name else "wrong")
    keys = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET}
    lines = ["[profile lab]", *(f"{name}={value}" for name, value in keys.items())]
    (tmp_path / "config").write_text("\n".join(lines))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    there = {"endpoint_url": s3.endpoint_url}
    for options in [
        {**there, "key": KEY, "secret": SECRET, "token": None, "region": REGION},
        {"client_kwargs": {**there, **keys, "region_name": REGION}},
        {**there, "profile": "lab"},
    ]:
        assert pickle.loads(pickle.dumps(open_store(bucket, options))).read("a", 9) == b"data"
    with pytest.raises(StorageError, match=r"\(other\) could not be found"):
        open_store(bucket, {**there, "profile": "other"}).read("a", 9)


def test_a_key_pasted_with_its_line_break_fails_at_once(bucket):
    with pytest.raises(StorageError, match="line break") as raised:
        open_store(bucket, {"key": KEY + "\n", "secret": SECRET}).read("a", 1)
    assert KEY not in str(raised.value)


def test_no_credentials_and_no_server_each_get_advice(monkeypatch):
    with pytest.raises(StorageError, match=r"cannot connect to http://127\.0\.0\.1:1\. Check"):
        open_store("s3://bucket", {"retry_for": 0}).stat("a")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(StorageError, match="Set AWS_ACCESS_KEY_ID"):
        open_store("s3://bucket").read_into("a", 0, memoryview(bytearray(1)))
