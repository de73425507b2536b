"""An unchanged WebDataset script reads our shards."""

import shlex

import pytest
import webdataset as wds

import shardkit
from tests.support.small_datasets import DAMAGES, numbered_samples, write_dataset


def read(urls, **options):
    dataset = wds.WebDataset(urls, shardshuffle=False, **options)
    return [{name: sample[name] for name in ("__key__", "bin", "cls")} for sample in dataset]


def test_plain_shards_open_by_path(tmp_path):
    shards = write_dataset(tmp_path, numbered_samples(), compression="none")
    assert read([str(shard) for shard in shards]) == numbered_samples()


@pytest.mark.parametrize(
    "name", ['it\'s $(false); "50%41" #é', "{a,b}::${HOME}\\{0..3}\n%41\udcff"]
)
def test_any_folder_name_survives_the_shell_and_webdataset(tmp_path, monkeypatch, name):
    samples = numbered_samples(35)
    write_dataset(tmp_path / name, samples)
    monkeypatch.chdir(tmp_path)
    urls = shardkit.urls(name)
    monkeypatch.chdir("/")
    assert len(urls) == 2
    assert read("::".join(urls)) == samples


@pytest.mark.parametrize("damage", DAMAGES)
def test_damage_raises_even_if_the_exit_status_is_missed(tmp_path, damage):
    shard = write_dataset(tmp_path, numbered_samples())[0]
    damage(shard)
    url = shardkit.urls(tmp_path)[0].replace(" #", " || true #")
    with pytest.raises(Exception, match=rf"unexpected end of data.*{shard.name}"):
        read([url])


def test_webdatasets_cache_keeps_datasets_apart(tmp_path):
    (cache := tmp_path / "cache").mkdir()
    for count in (2, 3):
        write_dataset(tmp_path / "data", numbered_samples(count), overwrite=True)
        assert read(shardkit.urls(tmp_path / "data"), cache_dir=cache) == numbered_samples(count)


def test_the_endpoint_reaches_the_command(s3, bucket, monkeypatch, tmp_path, s3_client):
    write_dataset(tmp_path, numbered_samples(3))
    for path in tmp_path.iterdir():
        s3_client.put_object(Bucket=bucket[5:], Key=path.name, Body=path.read_bytes())
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:1")
    [url] = shardkit.urls(bucket, storage_options={"endpoint_url": s3.endpoint_url})
    assert s3.endpoint_url in shlex.split(url)
    assert read([url]) == numbered_samples(3)


@pytest.mark.parametrize(
    ("url", "options"),
    [
        ("s3://bucket/data", {"key": "id", "secret": "hunter2"}),
        ("s3://bucket/data", {"client_kwargs": {"aws_session_token": "hunter2"}}),
        ("memory://data", {"token": "hunter2"}),
        ("memory://data", {"connection_string": "AccountKey=hunter2"}),
        ("memory://data", {"endpoint": "http://me:hunter2@127.0.0.1:1"}),
        ("memory://data", {"pin": 1234}),
        ("http://127.0.0.1:1/data", {"headers": {"Authorization": "hunter2"}}),
        ("http://127.0.0.1:1/data?hunter2", None),
        ("ftp://me:hunter2@127.0.0.1:1/data", None),
    ],
)
def test_no_secret_goes_into_a_command(url, options):
    with pytest.raises(shardkit.InputError, match="cannot pass on") as caught:
        shardkit.urls(url, storage_options=options)
    assert "hunter2" not in str(caught.value)
