"""Which Cloud Storage failures are tried again, and what the user is told about the rest."""

import http.client
import math
import random
import re
import time
from collections.abc import Callable
from typing import TypeVar

import requests
import urllib3
from google.api_core.exceptions import GoogleAPICallError
from google.auth.exceptions import GoogleAuthError, TransportError

from shardkit.errors import NotFoundError, StorageError
from shardkit.storage.base import UploadLostError
from shardkit.storage.gcs.account import how_to_sign_in, metadata_status
from shardkit.storage.gcs.client import Connection, connection, split_uri
from shardkit.storage.gcs.racing import Attempt
from shardkit.storage.gcs.settings import BILLING_PROJECT, RETRY_SECONDS, retry_seconds
from shardkit.wording import either

Result = TypeVar("Result")

_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 16
_JITTER = random.SystemRandom()  # replicas seed the global generator alike, and would retry in step
_UNREACHABLE_SECONDS = 10  # a service that has never answered is more likely absent than busy
_ROLES = {
    "read": "objectViewer",
    "list": "objectViewer",
    "write": "objectUser",
    "upload": "objectUser",
    "copy": "objectUser",
    "delete": "objectUser",
}
_ZONAL = "(?i)appendable objects|zonal (bucket|object)|rapid storage class"


class DamagedInTransitError(Exception):
    """Bytes did not match their checksum. Worth one more try, and no more."""


class NameTakenError(StorageError):
    """A conditional request found another generation than the one that it names."""


_NETWORK = (
    urllib3.exceptions.HTTPError,
    requests.RequestException,
    http.client.HTTPException,
    ConnectionError,
    TimeoutError,
    TransportError,
)
_FAILURES = (*_NETWORK, GoogleAPICallError, GoogleAuthError, DamagedInTransitError)


def retried(
    action: str,
    uri: str,
    request: Callable[[Connection], Result],
    progress: Callable[[], int] = lambda: 0,
) -> Result:
    """Make a request, again after a jittered pause while it fails in a way that may pass.

    The time for retries counts from the first failure. It begins again whenever `progress`, the
    number of bytes that the next try need not repeat, is higher than it has been.
    """
    # Not tenacity: it leaves a `threading.local` to the collector on every call, and collecting one
    # while a profiler such as Dask's samples the stacks deadlocks Python 3.11.
    began, link = time.monotonic(), connection()
    chances_used: set[str | None] = set()
    failures, furthest, failing_since = 0, 0, 0.0
    while True:
        was_anonymous = link.account.anonymous  # another thread may sign in before the answer
        try:
            result = request(link)
        except _FAILURES as error:
            link.has_answered |= _status(error) is not None
            if (reached := progress()) > furthest:
                failures, furthest = 0, reached
            if not failures:
                failing_since = time.monotonic()
            chance = _second_chance(error, anonymous=was_anonymous or link.account.anonymous)
            may_pass = chance not in chances_used if chance else is_transient(error)
            chances_used.add(chance)
            if may_pass and chance == "token":
                link.account.forget_token()
            if may_pass and chance == "credentials":
                link.account.look_again(since=began)
                # Credentials that no longer work may be gone, and the data may be public.
                may_pass = not link.account.anonymous or isinstance(error, GoogleAuthError)
                if may_pass:
                    continue
            pause = _pause_seconds(failures) if may_pass else math.inf
            if time.monotonic() - failing_since + pause > _limit_seconds(error, link):
                raise _explain(action, uri, error, link) from error
            failures += 1
            time.sleep(pause)
        else:
            link.has_answered = True
            return result


def raced(
    action: str,
    uri: str,
    request: Callable[[Connection, Attempt], Result],
    progress: Callable[[], int] = lambda: 0,
) -> Result:
    """Like `retried`, for a request that changes nothing: one that stalls is also raced."""
    return retried(
        action, uri, lambda link: link.racer.race(lambda turn: request(link, turn)), progress
    )


def _pause_seconds(earlier_failures: int) -> float:
    ceiling = _FIRST_PAUSE_SECONDS * 2 ** min(earlier_failures, 16)
    return _JITTER.uniform(0, min(ceiling, _LONGEST_PAUSE_SECONDS))


def _second_chance(error: Exception, *, anonymous: bool) -> str | None:
    """What to get anew, for a failure that is worth one more try and no more."""
    if isinstance(error, DamagedInTransitError):
        return "bytes"
    if _status(error) in (401, 403) and anonymous:
        return "credentials"
    if isinstance(error, GoogleAuthError) and not is_transient(error):
        return "credentials"
    return "token" if _status(error) == 401 else None


def _limit_seconds(error: Exception, link: Connection) -> float:
    if link.has_answered or metadata_status(error):
        return retry_seconds()
    return min(retry_seconds(), _UNREACHABLE_SECONDS)


def _status(error: BaseException) -> int | None:
    return int(error.code or 0) if isinstance(error, GoogleAPICallError) else None


def is_transient(error: BaseException) -> bool:
    """Whether the same request may succeed later."""
    if (status := _status(error) or metadata_status(error)) is not None:
        return status in (408, 429) or status >= 500
    return isinstance(error, _NETWORK) or getattr(error, "retryable", False)


def _explain(action: str, uri: str, error: Exception, link: Connection) -> StorageError:
    status, said, bucket = _status(error), _own_words(error), split_uri(uri)[0]
    if status == 404 and "bucket does not exist" in said:
        # Not a NotFoundError, which callers take to mean a missing image or an empty output.
        return StorageError(f"Cannot {action} {uri}: there is no bucket {bucket}. Check its name.")
    if status == 404 and action not in ("write", "upload"):
        return NotFoundError(f"{uri} does not exist.")
    # An organisation's policy answers 412 too, and even gives the same reason code.
    if status == 412 and re.search("(?i)pre-?condition", said) and "constraint" not in said:
        return NameTakenError(f"{uri} already exists.")
    if status in (404, 410) and action == "upload":
        return UploadLostError(
            f"Cannot write {uri}: the service dropped the upload (HTTP {status}). Run the same "
            "command to try again."
        )

    if is_transient(error):
        advice = f"Retries did not help; try again later, or raise {RETRY_SECONDS}."
        if not (link.has_answered or metadata_status(error)):
            advice = "Check this machine's network and proxy."
    elif isinstance(error, DamagedInTransitError):
        advice = "Suspect this machine's network or memory, and run the same command again."
    elif "requester pays" in said.lower() and not link.billing_project:
        way = either(flags="--billing-project or", arguments="the environment variable")
        advice = f"Name the project that pays with {way} {BILLING_PROJECT}."
    elif status == 400 and re.search(_ZONAL, said):
        advice = (
            f"{bucket} is a zonal (Rapid) bucket, which shardkit does not support. Use a regional "
            "bucket."
        )
    elif status in (401, 403) and link.account.anonymous:
        advice = f"No credentials were found, so only public data can be read. {how_to_sign_in()}"
    elif status == 401 or isinstance(error, GoogleAuthError):
        advice = f"The credentials may have expired. {how_to_sign_in()}"
    elif status == 412:
        advice = f"A policy forbids it: ask who administers the bucket {bucket}, or use another."
    elif status == 403:
        role = _ROLES.get(action, "bucketViewer")
        advice = f"This account needs roles/storage.{role} on the bucket {bucket}."
    elif status == 400:
        advice = (
            "The service will always refuse this request: check the address, any billing project, "
            f"and the settings of the bucket {bucket}."
        )
    else:
        advice = "Run the same command to try again."
    code = f"HTTP {status}, " if status else ""
    return StorageError(f"Cannot {action} {uri}: {code}{said.rstrip('.')}. {advice}")


def _own_words(error: Exception) -> str:
    """The service's reason on one line, without the JSON or the address that it comes in."""
    if status := metadata_status(error):
        reason = "it is unavailable" if status == 503 else f"HTTP {status}"
        return f"this machine's metadata server gave no token ({reason})"
    text = str(getattr(error, "message", error))
    if quoted := re.search(r'"message":\s*"((?:[^"\\]|\\.)*)"', text):
        text = quoted[1]
    text = re.sub(r"^[A-Z]+ https?://\S+: ", "", text)
    return " ".join(text.split())[:300] or type(error).__name__
