"""A repository or bucket on the Hugging Face Hub."""

import io
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlsplit

from huggingface_hub import get_session, hf_hub_url
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from shardkit.storage.fsspec_stores.range_requests import RangeRequestStore
from shardkit.storage.ranges import Reply


class HuggingFaceStore(RangeRequestStore):
    """The Hub rations its own requests, and not those to the CDN that it redirects to.

    So the ranges of a file go straight to the CDN, for as long as the signed address holds.
    """

    _thread_safe = True

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        options = dict(options)
        if options.pop("anon", False):
            options["token"] = False
        super().__init__(url, options)
        self._cdn_urls: dict[str, str] = {}

    def _get(self, fs: Any, path: str, byte_range: str) -> Reply:
        headers = {"Range": byte_range, "Accept-Encoding": "identity"}
        response = None
        # A read from the start asks the Hub, which notices a file that was replaced.
        if not byte_range.startswith("bytes=0-") and (cdn_url := self._cdn_urls.get(path)):
            response = get_session().get(cdn_url, headers=headers, timeout=self._timeout)
        if response is None or response.status_code in (401, 403, 404, 410):
            headers |= build_hf_headers(token=fs.token)
            response = get_session().get(_hub_url(fs, path), headers=headers, timeout=self._timeout)
            redirected = urlsplit(str(response.url)).netloc != urlsplit(fs.endpoint).netloc
            self._cdn_urls[path] = str(response.url) if redirected else ""
        return Reply(response.status_code, response.headers, io.BytesIO(response.content))


def _hub_url(fs: Any, path: str) -> str:
    """Not `fs.url`, which lists the file's folder."""
    found = fs.resolve_path(path)
    if hasattr(found, "bucket_id"):
        return f"{fs.endpoint}/buckets/{found.bucket_id}/resolve/{quote(found.path)}"
    return hf_hub_url(
        found.repo_id,
        found.path_in_repo,
        repo_type=found.repo_type,
        revision=found.revision,
        endpoint=fs.endpoint,
    )
