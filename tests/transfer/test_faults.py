"""Uploading through a link and to a store that misbehave."""

import json
import sys
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

import shardkit
from shardkit.units import KB
from tests.support.command import run
from tests.support.s3 import on_each_server, on_minio, on_moto, point_at
from tests.support.uploads import PART, files_in, write_file
from tools.certificate import write_certificate
from tools.fault_proxy import FaultProxy, Link
from tools.faults import (
    CutRequest,
    Do,
    Fault,
    FlipRequest,
    Hold,
    KeepNothing,
    LoseReply,
    Refuse,
    Stall,
)
from tools.local_s3 import KEY, SECRET, LocalS3
from tools.soak import soak


def arrives(file, remote, **options):
    done = shardkit.upload(file, remote.url, part_size=PART, **options)
    assert remote.get(file.name) == file.read_bytes()
    assert not remote.open_uploads()
    return done


def test_retry_after_is_honoured_on_each_kind_of_request(large_file, remote, proxy):
    operations = ["head", "list_uploads", "create", "part", "complete"]
    for operation in operations:
        proxy.inject(Refuse(429, retry_after=1), on=operation)
    assert arrives(large_file, remote).retries == len(operations)
    for operation in operations:
        refused, *later = proxy.seen(operation)
        again = next(request for request in later if request.target == refused.target)
        assert again.began - refused.began >= 1


@pytest.mark.parametrize("status", [429, 503])
def test_throttling_halves_the_requests_in_flight_until_successes_raise_them(
    status, tmp_path, remote, proxy
):
    for number in range(48):
        write_file(tmp_path / "f" / str(number), KB, number)
    proxy.link = Link(delay=0.05)
    proxy.inject(Refuse(status), on="head", times=8)
    shardkit.upload(tmp_path / "f", remote.url)
    proxy.wait_until_idle()
    requests = proxy.seen("head put")
    in_flight = [sum(r.began <= new.began < r.ended for r in requests) for new in requests]
    assert max(in_flight[9:12]) <= 4 < max(in_flight[60:])


def test_a_store_with_a_fixed_limit_is_not_hammered(tmp_path, remote, proxy):
    file = write_file(tmp_path / "a", 8 * PART)
    proxy.link = Link(most_parts=2, connection_rate=50e6)
    arrives(file, remote)
    assert sum(request.status == 429 for request in proxy.requests) <= 12
    assert sum(request.request_bytes for request in proxy.seen("part")) == 8 * PART


@pytest.mark.parametrize("fault", [Refuse(500), Refuse(403)], ids=["passing", "permanent"])
def test_one_shard_that_fails_for_good_keeps_the_manifest_back(fault, dataset, remote, proxy):
    proxy.inject(fault, on="put", key="shard-000001", times=None)
    said = run("upload", dataset, remote.url, "--retry-for", "0.5s", status=1).stderr
    assert "shard-000001.tar.zst" in said
    assert "manifest.json" not in remote.names()


def fail_while_another_file_is_under_way(fault, tmp_path, remote, proxy):
    def until_the_other_body_has_arrived():
        proxy.wait_until(lambda: any(put.request_bytes for put in proxy.seen("put", "other")))

    for name in ("refused", "other"):
        write_file(tmp_path / "f" / name, KB)
    proxy.inject(Do(until_the_other_body_has_arrived), on="put", key="refused")
    proxy.inject(Refuse(403), on="put", key="refused")
    proxy.inject(fault, on="put", key="other")
    with pytest.raises(shardkit.StorageError, match="refused"):
        shardkit.upload(tmp_path / "f", remote.url, storage_options={"timeout": 3600})


def test_a_failed_upload_lets_its_other_requests_end(tmp_path, remote, proxy):
    """They would race with the caller's next step: another try, or an abort."""

    class Linger(Fault):
        def on_request(self, request, body):
            proxy.wait_until(lambda: any(put.ended for put in proxy.seen("put", "refused")))
            time.sleep(0.3)
            return body

    fail_while_another_file_is_under_way(Linger(), tmp_path, remote, proxy)
    assert remote.names() == ["other"]


def test_a_failed_upload_does_not_wait_out_a_silent_request(tmp_path, remote, proxy):
    fail_while_another_file_is_under_way(Hold(), tmp_path, remote, proxy)
    assert remote.names() == []


@pytest.mark.parametrize("key", ["shard-000001", "manifest"])
def test_a_store_that_keeps_nothing_is_noticed(key, dataset, remote, proxy):
    proxy.inject(KeepNothing(), on="put", key=key, times=None)
    with pytest.raises(shardkit.StorageError, match=f"{key}.*does not hold it"):
        shardkit.upload(dataset, remote.url)
    assert "manifest.json" not in remote.names()


@on_each_server
@pytest.mark.parametrize("operation", ["create", "part", "complete"])
def test_a_step_that_was_accepted_and_not_kept_is_repeated(operation, large_file, remote, proxy):
    proxy.inject(KeepNothing(), on=operation)
    arrives(large_file, remote)


def test_a_repair_that_was_not_kept_is_noticed(dataset, remote, proxy):
    shardkit.upload(dataset, remote.url)
    remote.rot("shard-000001.tar.zst", 5)
    proxy.inject(KeepNothing(), on="put", key="shard", times=None)
    with pytest.raises(shardkit.StorageError, match="holds other bytes"):
        shardkit.upload(dataset, remote.url, recheck=True)


@on_each_server
@pytest.mark.parametrize("operation", ["part", "complete"])
def test_an_upload_that_expires_half_way_starts_afresh(operation, large_file, remote, proxy):
    proxy.inject(Do(remote.abort_uploads), on=operation)
    arrives(large_file, remote, threads=1)
    assert len(proxy.seen("create")) == 2


@on_each_server
@pytest.mark.parametrize(
    ("operation", "fault"),
    [
        ("create", LoseReply()),
        ("complete", LoseReply()),
        ("complete", Refuse(200, "InternalError")),
        ("complete", Refuse(200, "InvalidPart")),
        ("part", CutRequest()),
    ],
    ids=["lost create", "lost complete", "error in a 200", "refusal in a 200", "cut part"],
)
def test_a_broken_exchange_costs_no_part(operation, fault, large_file, remote, proxy):
    proxy.inject(fault, on=operation)
    arrives(large_file, remote)
    assert sum(request.stored_bytes for request in proxy.requests) == large_file.stat().st_size


class GarbleNumbers(Fault):
    def on_reply(self, request, reply):
        return replace(reply, body=reply.body.replace(b"<MaxUploads>1", b"<MaxUploads>!"))


def test_a_garbled_listing_is_asked_for_again(large_file, remote, proxy):
    proxy.inject(GarbleNumbers(), on="list_uploads")
    assert arrives(large_file, remote).retries == 1


def test_a_part_that_is_never_answered_is_sent_again(large_file, remote, proxy):
    proxy.inject(Stall(), on="part")
    assert arrives(large_file, remote, storage_options={"timeout": 1}).retries >= 1
    assert len(proxy.seen("part")) >= 4


@on_each_server
def test_bytes_that_flip_on_the_way_are_sent_again(large_file, dataset, remote, proxy):
    """MinIO refuses them for their Content-MD5. moto stores them, and its ETag gives it away."""
    proxy.inject(FlipRequest(), on="part")
    arrives(large_file, remote)
    for key in ("shard-000000", "shard-000002", "manifest"):
        proxy.inject(FlipRequest(), on="put", key=key)
    shardkit.upload(dataset, f"{remote.url}/d", threads=1)
    assert remote.files("d/") == files_in(dataset)


def test_a_refusal_ends_it_at_once_with_advice_and_no_secret(dataset, remote, proxy, monkeypatch):
    with pytest.raises(shardkit.StorageError, match=r"NoSuchBucket.*Check its name"):
        shardkit.upload(dataset, "s3://no-such-bucket/d")
    assert len(proxy.requests) == 1
    proxy.reset()
    proxy.inject(Refuse(403), times=None)
    monkeypatch.setenv("AWS_SESSION_TOKEN", "the-token")
    result = run("upload", dataset, remote.url, "--json", status=1)
    assert len(proxy.requests) == 1
    assert "Check the credentials" in json.loads(result.stdout)["error"]
    for secret in (KEY, SECRET, "the-token", "Signature"):
        assert secret not in result.stdout + result.stderr


@on_minio
def test_a_wrong_secret_is_named_as_such(dataset, remote):
    with pytest.raises(shardkit.StorageError, match="AWS_SECRET_ACCESS_KEY"):
        shardkit.upload(dataset, remote.url, storage_options={"key": KEY, "secret": "wrong"})


def expire_the_key(name, proxy):
    def rule(request):
        expired = proxy.seen("part")[1:] and f"={name}/" in request.headers["Authorization"]
        return Refuse(400, "ExpiredToken") if expired else None

    proxy.rules.append(rule)


def test_credentials_that_expire_stop_it_with_the_parts_kept(large_file, remote, proxy):
    expire_the_key(KEY, proxy)
    with pytest.raises(shardkit.StorageError, match=r"expired.*Renew.*finished parts"):
        shardkit.upload(large_file, remote.url, part_size=PART, threads=1)
    proxy.wait_until_idle()
    proxy.reset()
    assert arrives(large_file, remote).reused_bytes == PART


@on_moto
@pytest.mark.parametrize("origin", ["file", "process"])
def test_credentials_that_can_be_renewed_are(origin, large_file, remote, proxy, monkeypatch):
    source, config = large_file.with_name("keys"), large_file.with_name("config")

    def issue(key):
        ends = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
        values = {"Version": 1, "AccessKeyId": key, "SecretAccessKey": "s", "Expiration": ends}
        as_file = f"[default]\naws_access_key_id={key}\naws_secret_access_key=s\n"
        source.write_text(as_file if origin == "file" else f"print({json.dumps(values)!r})")

    issue("old")
    config.write_text(f'[default]\ncredential_process="{sys.executable}" "{source}"\n')
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    if origin == "file":
        monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(source))
    else:
        monkeypatch.setenv("AWS_CONFIG_FILE", str(config))
    proxy.inject(Do(lambda: issue("new")), on="part")
    expire_the_key("old", proxy)
    assert arrives(large_file, remote, threads=1).retries == 1
    assert "=new/" in proxy.requests[-1].headers["Authorization"]


def test_https_sends_plain_bodies_and_checks_the_certificate(
    large_file, dataset, s3, remote, tmp_path, monkeypatch
):
    certificate = write_certificate(tmp_path)
    with FaultProxy(s3.endpoint_url, certificate=certificate) as proxy:
        point_at(LocalS3(s3.server, proxy.url), monkeypatch)
        with pytest.raises(shardkit.StorageError, match="AWS_CA_BUNDLE"):
            shardkit.upload(dataset, remote.url)
        monkeypatch.setenv("AWS_CA_BUNDLE", str(certificate[0]))
        arrives(large_file, remote)
        shardkit.upload(dataset, f"{remote.url}/d")
        assert shardkit.verify(f"{remote.url}/d").ok
    assert {request.operation for request in proxy.requests} >= {"put", "part"}
    for request in proxy.seen("put part"):
        assert "chunked" not in str(request.headers).lower()
        assert "trailer" not in str(request.headers).lower()
        assert "Content-MD5" in request.headers
    assert sum(r.request_bytes for r in proxy.seen("part")) == large_file.stat().st_size


def test_a_short_soak(s3, bucket):
    outcomes = list(soak(s3, bucket, range(4)))
    assert [outcome.problems for outcome in outcomes] == [[]] * 4
    assert sum(outcome.kills for outcome in outcomes) > 0
    assert sum(outcome.faults for outcome in outcomes) > 0
