"""The things that the fault proxy can do to a request or its reply."""

import hashlib
import random
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from email.message import Message
from urllib.parse import parse_qs, unquote, urlsplit

_ERROR_CODES = {403: "AccessDenied", 429: "TooManyRequests", 500: "InternalError", 503: "SlowDown"}


@dataclass
class Request:
    """One request, with what has become of it so far."""

    method: str
    target: str
    headers: Message
    began: float = field(default_factory=time.monotonic)
    ended: float | None = None
    request_bytes: int = 0
    reply_bytes: int = 0
    status: int | None = None
    """What the client was told."""
    upstream_status: int | None = None
    """What the server said, if the request reached it."""

    @property
    def key(self) -> str:
        return unquote(urlsplit(self.target).path).lstrip("/").partition("/")[2]

    @property
    def query(self) -> dict[str, str]:
        values = parse_qs(urlsplit(self.target).query, keep_blank_values=True)
        return {name: value for name, [value, *_] in values.items()}

    @property
    def operation(self) -> str:
        """get, head, put, copy, delete, list; create, part, complete, abort and two list_*."""
        if "x-amz-copy-source" in self.headers:
            return "copy"
        if "uploadId" in self.query:
            names = {"PUT": "part", "POST": "complete", "DELETE": "abort"}
            return names.get(self.method, "list_parts")
        if "uploads" in self.query:
            return "create" if self.method == "POST" else "list_uploads"
        return "list" if self.method == "GET" and not self.key else self.method.lower()

    @property
    def stored_bytes(self) -> int:
        stored = self.operation in ("put", "part") and self.upstream_status == 200
        return self.request_bytes if stored else 0


@dataclass(frozen=True)
class Reply:
    status: int
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""
    delivered: float | None = 1.0
    """The share of the body that arrives. With None, not even the status line does."""
    then_hang: bool = False
    """Whether an incomplete reply ends in silence rather than a closed connection."""


class Fault:
    """Does nothing. Each subclass changes one step of an exchange."""

    received = 1.0
    """The share of the request's body that is read before the connection is closed."""

    def refusal(self, request: Request) -> Reply | None:
        """Answer before the body is asked for."""
        return None

    def answer(self, request: Request, body: bytes) -> Reply | None:
        """Answer in the server's place, after reading the body."""
        return None

    def on_request(self, request: Request, body: bytes) -> bytes:
        return body

    def on_reply(self, request: Request, reply: Reply) -> Reply:
        return reply


@dataclass(frozen=True)
class Refuse(Fault):
    """An S3 error. With status 200 it is the error that Complete hides in a success."""

    status: int
    code: str | None = None
    retry_after: float | str | None = None

    def refusal(self, request: Request) -> Reply:
        code = self.code or _ERROR_CODES.get(self.status, "InternalError")
        # Like a real store, it quotes what was signed.
        quoted = f"{request.target} {request.headers['Authorization']}".replace("&", "&amp;")
        body = f"<Error><Code>{code}</Code><Message>No.</Message><Signed>{quoted}</Signed></Error>"
        waiting = {} if self.retry_after is None else {"Retry-After": str(self.retry_after)}
        return Reply(self.status, {"Content-Type": "application/xml", **waiting}, body.encode())


class CutRequest(Fault):
    """The connection closes half-way through the request, which the server never sees."""

    received = 0.5


@dataclass(frozen=True)
class CutReply(Fault):
    delivered: float = 0.5

    def on_reply(self, request: Request, reply: Reply) -> Reply:
        return replace(reply, delivered=self.delivered if reply.body else None)


class LoseReply(Fault):
    """The server does the work, and the connection closes with no answer."""

    def on_reply(self, request: Request, reply: Reply) -> Reply:
        return replace(reply, delivered=None)


@dataclass(frozen=True)
class Stall(Fault):
    """The server does the work, and the reply stops after this share, or never starts."""

    delivered: float | None = None

    def on_reply(self, request: Request, reply: Reply) -> Reply:
        return replace(reply, delivered=self.delivered, then_hang=True)


class Hold(Fault):
    """The request is read, and neither passed on nor answered."""

    def answer(self, request: Request, body: bytes) -> Reply:
        return Reply(0, delivered=None, then_hang=True)


@dataclass(frozen=True)
class HoldUntil(Fault):
    """The request is read, and passed on once `wait` returns, even if its client has died."""

    wait: Callable[[], object]

    def on_request(self, request: Request, body: bytes) -> bytes:
        self.wait()
        return body


class FlipRequest(Fault):
    def on_request(self, request: Request, body: bytes) -> bytes:
        return _flipped(body)


@dataclass(frozen=True)
class FlipReply(Fault):
    """Flips a bit in an object's content, in the reply's byte `at` or else in any."""

    at: int | None = None

    def on_reply(self, request: Request, reply: Reply) -> Reply:
        is_content = request.operation == "get" and reply.status in (200, 206)
        return replace(reply, body=_flipped(reply.body, self.at)) if is_content else reply


class KeepNothing(Fault):
    """A convincing 200, and nothing is stored."""

    def answer(self, request: Request, body: bytes) -> Reply:
        return Reply(200, {"ETag": f'"{hashlib.md5(body).hexdigest()}"'})


class IgnoreRange(Fault):
    """Where `Range` is signed, only a server that checks no signature takes the result."""

    def on_request(self, request: Request, body: bytes) -> bytes:
        del request.headers["Range"]
        return body


class OpaqueETags(Fault):
    """ETags that look like MD5s and are not, as under KMS. Apply it to every request."""

    def on_request(self, request: Request, body: bytes) -> bytes:
        return _disguised(body) if request.operation == "complete" else body

    def on_reply(self, request: Request, reply: Reply) -> Reply:
        headers = {
            name: _disguised(b"<ETag>" + value.encode())[6:].decode()
            if name.lower() == "etag"
            else value
            for name, value in reply.headers.items()
        }
        has_etags = request.operation in ("list_parts", "complete")
        body = _disguised(reply.body) if has_etags else reply.body
        return replace(reply, headers=headers, body=body)


@dataclass(frozen=True)
class Do(Fault):
    """Calls a function before the request goes on: to kill the client, or change its file."""

    action: Callable[[], object]

    def refusal(self, request: Request) -> None:
        self.action()


TRANSIENT_FAULTS = (
    *map(Refuse, (429, 500, 503)),
    *(CutRequest(), CutReply(), LoseReply(), FlipRequest(), FlipReply()),
)


def random_faults(
    share: float, seed: int, faults: Sequence[Fault] = TRANSIENT_FAULTS
) -> Callable[[Request], Fault | None]:
    """Return a rule that spoils this share of the requests."""
    chance = random.Random(seed)
    return lambda request: chance.choice(faults) if chance.random() < share else None


def _flipped(data: bytes, at: int | None = None) -> bytes:
    if not data:
        return data
    spoiled = bytearray(data)
    spoiled[random.randrange(len(data)) if at is None else at] ^= 1 << random.randrange(7)
    return bytes(spoiled)


def _disguised(xml: bytes) -> bytes:
    """Reverse the digits of each ETag. Doing it twice gives the original."""
    pattern = rb'(<ETag>(?:"|&quot;|&#34;)?)([0-9a-f]{32})'
    return re.sub(pattern, lambda match: match[1] + match[2][::-1], xml)
