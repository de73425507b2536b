"""S3's credentials, regions and per-bucket demands."""

import io
import json
import pickle
import shlex
import subprocess
import tarfile
from urllib.parse import parse_qs, urlsplit

import pytest

import shardkit
from shardkit.errors import StorageError, UsageError
from shardkit.storage.opening import open_store
from shardkit.storage.s3.client import S3Client
from shardkit.storage.s3.copying import copy_object
from shardkit.storage.s3.settings import S3Settings
from tests.support.command import run
from tests.support.reads import read_range, streams_numbered_samples
from tests.support.s3 import allow_everyone_to_get, on_minio, on_moto
from tests.support.web import ranged, web_server
from tools.faults import OpaqueETags, Refuse, Reply
from tools.local_s3 import KEY, SECRET


def refusal(status, code, message="No.", more=""):
    body = f"<Error><Code>{code}</Code><Message>{message}</Message>{more}</Error>"
    return Reply(status, body=body.encode())


def signed_with(request):
    """Return the key and the scope of the request's signature."""
    header = request.headers.get("Authorization", "").partition("Credential=")[2]
    return request.query.get("X-Amz-Credential") or header


@pytest.fixture
def no_keys(monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")


@pytest.fixture
def keys_file(no_keys, tmp_path, monkeypatch):
    """A function that puts a key into the credentials file."""
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    text = "[default]\naws_access_key_id={}\naws_secret_access_key=" + SECRET
    return lambda key: (tmp_path / "keys").write_text(text.format(key) if key else "")


def test_keys_that_minio_calls_invalid_are_replaced_from_the_file(keys_file):
    def answer(request):
        is_valid = signed_with(request).startswith(valid)
        return ranged(request, b"data") if is_valid else refusal(403, "InvalidAccessKeyId")

    with web_server(answer) as server:
        store = open_store("s3://bucket", {"endpoint_url": server.url})
        for valid in ("old", "new"):
            keys_file(valid)
            assert read_range(store, "a", 1, 2) == b"at"
        valid = "newest"
        with pytest.raises(StorageError, match="Check AWS_ACCESS_KEY_ID"):
            read_range(store, "a", 1, 2)


def test_one_failed_fetch_of_credentials_is_repeated(bucket, no_keys, tmp_path, monkeypatch):
    keys = json.dumps({"Version": 1, "AccessKeyId": KEY, "SecretAccessKey": SECRET})
    script = f"[ -e {tmp_path}/tried ] || {{ touch {tmp_path}/tried; echo busy >&2; exit 1; }}"
    (tmp_path / "fetch").write_text(f"{script}\necho {shlex.quote(keys)}")
    (tmp_path / "config").write_text(f"[default]\ncredential_process = sh {tmp_path}/fetch")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    store = open_store(bucket)
    assert (store.stat("a"), store.retries) == (None, 1)

    (tmp_path / "tried").unlink()
    with pytest.raises(StorageError, match=r"busy\. Check your AWS settings"):
        open_store(bucket, {"retry_for": 0}).stat("a")


def test_a_worker_that_finds_no_credentials_where_its_parent_did_looks_again(bucket, keys_file):
    keys_file(KEY)
    store = open_store(bucket)
    store.write("a", b"data")
    keys_file(None)
    in_a_worker = pickle.loads(pickle.dumps(store))
    in_a_worker._policy._sleep = lambda _: keys_file(KEY)
    assert read_range(in_a_worker, "a", 0, 9) == b"data"
    assert in_a_worker.retries == 1


def test_the_instance_metadata_service_gets_more_than_one_try():
    session = S3Client(S3Settings(), 1)._session._session
    assert session.get_config_variable("metadata_service_num_attempts") == 3


@pytest.mark.parametrize("code", ["ThrottlingException", "KMS.ThrottlingException"])
def test_throttling_with_status_400_is_retried(code, bucket, proxy):
    store = open_store(bucket)
    proxy.inject(Refuse(400, code))
    store.write("a", b"data")
    proxy.inject(Refuse(400, code), times=2)
    assert read_range(store, "a", 0, 9) == b"data"
    assert store.retries == 2


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("AccessDenied", "User is not authorized to perform: kms:Decrypt on this resource"),
        ("SecondLevelDomainForbidden", "Please use virtual hosted style to access."),
    ],
)
def test_the_servers_reason_for_a_403_is_shown(code, reason):
    with web_server(lambda _: refusal(403, code, reason)) as server:
        store = open_store("s3://bucket", {"endpoint_url": server.url})
        for request in (store.stat, lambda name: read_range(store, name, 0, 1)):
            with pytest.raises(StorageError, match=reason):
                request("a")


@pytest.mark.parametrize("anon", [False, True])
def test_reads_are_presigned_for_the_regional_host(anon, monkeypatch):
    """This only signs, and sends nothing."""
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.delenv("AWS_ENDPOINT_URL_S3")
    signed = S3Client(S3Settings(region="eu-west-1", anon=anon), 1).presigned._sign("bucket", "a")
    assert urlsplit(signed.url).netloc == "bucket.s3.eu-west-1.amazonaws.com"
    assert anon or "/eu-west-1/" in parse_qs(urlsplit(signed.url).query)["X-Amz-Credential"][0]


def test_presigned_reads_follow_the_region_that_the_bucket_names():
    def answer(request):
        if "/eu-west-1/" in signed_with(request):
            return ranged(request, b"data")
        return refusal(400, "AuthorizationHeaderMalformed", more="<Region>eu-west-1</Region>")

    with web_server(answer) as server:
        store = open_store("s3://bucket", {"endpoint_url": server.url})
        assert store.read("a", 9) == b"data"
        server.requests.clear()
        assert read_range(store, "a", 1, 2) == b"at"
    assert ["X-Amz-Signature" in request.query for request in server.requests] == [True]


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("s3://data--use1-az4--x-s3/a", "S3 Express"),
        ("s3://arn:aws:s3:us-east-1:123456789012:accesspoint/data/a", "ARN.*its alias"),
    ],
)
def test_buckets_that_need_other_signatures_are_refused_by_name(url, message):
    with pytest.raises(UsageError, match=message):
        open_store(url)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"requester_pays": "False"}, "true or false"),
        ({"requester_pays": True, "anon": True}, "cannot go with anon"),
        ({"sse": True}, "AES256 or aws:kms"),
        ({"sse": "AES256", "sse_kms_key_id": "k"}, "needs sse=aws:kms"),
    ],
)
def test_settings_that_cannot_work_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        open_store("s3://bucket", options)


@on_minio
def test_every_request_to_a_requester_pays_bucket_says_so(bucket, proxy, packed, tmp_path):
    proxy.rules.append(lambda r: None if r.headers["x-amz-request-payer"] else Refuse(403))
    with pytest.raises(StorageError, match="requester_pays"):
        shardkit.upload(packed, bucket)
    proxy.requests.clear()
    paying = {"storage_options": {"requester_pays": True}}
    (tmp_path / "large").write_bytes(bytes(6 * 2**20))
    shardkit.upload(tmp_path / "large", f"{bucket}/large", part_size="5MiB", **paying)
    shardkit.upload(packed, f"{bucket}/data", **paying)
    assert streams_numbered_samples(f"{bucket}/data", requester_pays=True)
    assert shardkit.verify(f"{bucket}/data", **paying).ok
    assert all(request.status != 403 for request in proxy.requests)
    assert any(request.headers["User-Agent"] == "shardkit" for request in proxy.requests)


@on_moto
def test_encryption_and_storage_class_reach_every_way_to_write(bucket, s3_client, tmp_path):
    options = {"sse_kms_key_id": "my-key", "storage_class": "standard_ia"}
    (tmp_path / "large").write_bytes(bytes(6 * 2**20))
    (tmp_path / "small").write_bytes(b"x")
    shardkit.upload(tmp_path, bucket, part_size="5MiB", storage_options=options)
    store = open_store(bucket, options)
    copy_object(store, store.stat("small"), store, "copy")
    for name in ("large", "small", "copy"):
        found = s3_client.head_object(Bucket=store.bucket, Key=name)
        settings = [found[key] for key in ("ServerSideEncryption", "SSEKMSKeyId", "StorageClass")]
        assert settings == ["aws:kms", "my-key", "STANDARD_IA"]


def test_parts_with_opaque_etags_are_sent_once_where_puts_have_md5s(bucket, proxy, tmp_path):
    proxy.inject(OpaqueETags(), on="part complete list_parts", times=None)
    (tmp_path / "a").write_bytes(b"small")
    for name in ("b", "c"):
        (tmp_path / name).write_bytes(name.encode() * 6 * 2**20)
    shardkit.upload(tmp_path, bucket, part_size="5MiB", threads=1)
    assert len(proxy.seen("part")) == 4
    assert {request.key for request in proxy.seen("get")} & {"b", "c"} == {"b"}
    assert shardkit.verify(bucket, against=tmp_path).ok


@on_moto
def test_an_archived_dataset_keeps_a_readable_manifest(bucket, s3_client, packed):
    shardkit.upload(packed, bucket, storage_options={"storage_class": "DEEP_ARCHIVE"})
    listed = s3_client.list_objects_v2(Bucket=bucket.removeprefix("s3://"))["Contents"]
    unarchived = [entry["Key"] for entry in listed if entry["StorageClass"] != "DEEP_ARCHIVE"]
    assert (unarchived, len(listed)) == (["manifest.json"], len(list(packed.iterdir())))


@on_minio
def test_a_public_bucket_is_read_by_commands_and_by_urls(bucket, s3_client, packed, monkeypatch):
    shardkit.upload(packed, bucket)
    allow_everyone_to_get(s3_client, bucket)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    assert "OK" in run("verify", bucket, "--anon", "--storage-option", "timeout=30").stdout
    options = {"anon": True, "client_kwargs": {"region_name": "us-east-1"}, "token": None}
    command = shardkit.urls(bucket, storage_options=options)[0].removeprefix("pipe:")
    tar = subprocess.run(command, shell=True, capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(tar)) as shard:
        assert shard.getnames()[0] == "part0/0000.bin"
