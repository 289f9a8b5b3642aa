"""The HTTP client. Nothing here retries, so an upload goes out once for each call."""

import difflib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import requests
from pydantic import SecretStr
from urllib3.exceptions import MaxRetryError

from harness.core.errors import Exit, HarnessError
from harness.core.uploads import Upload
from harness.popcorn.account import URL_VARIABLE, server_url
from harness.popcorn.events import read_events
from harness.popcorn.rejections import Rejection, one_line, rejection_of
from harness.popcorn.replies import (
    Accepted,
    Board,
    Entry,
    Job,
    Listed,
    ListedBoard,
    ServiceFault,
    Submission,
    error_detail,
    parse,
)

ID_HEADER = "X-Popcorn-Cli-Id"
# The most that the server lists at once.
PAGE_SIZE = 100
CONNECT_TIMEOUT_S = 10
READ_TIMEOUT_S = 30
# The SSE route sends a sign of life every 15 s.
UPLOAD_TIMEOUT_S = 60


class Unreachable(ServiceFault):
    """No connection was opened, so nothing was sent."""


def fetch_board(name: str) -> Board:
    """A board's deadline, GPUs and whole task, from the configured server. It needs no id."""
    return Client(server_url()).board(name)


@dataclass(frozen=True)
class Client:
    url: str
    identity: SecretStr | None = None

    def board(self, name: str) -> Board:
        boards = {each.name: each for each in parse(list[ListedBoard], self._get("leaderboards"))}
        if name not in boards:
            close = difflib.get_close_matches(name.lower(), boards, 1)
            hint = (
                f"Did you mean {close[0]}?" if close else f"It has: {one_line(', '.join(boards))}."
            )
            raise HarnessError(f"{self.url} has no board named {name!r}. {hint}")
        if not isinstance(board := boards[name], Board):
            raise ServiceFault(f"the server's entry for {name} is unreadable. Upgrade the harness.")
        return board

    def rankings(self, board: Board, gpu: str) -> list[Entry]:
        # An id is sent only where it is needed: a stale one would be refused anywhere.
        body = self._get("submissions", board.name, gpu, signed=board.visibility != "public")
        return parse(list[Entry], body)

    def submissions(self, board: str, limit: int = PAGE_SIZE, offset: int = 0) -> list[Listed]:
        """The user's submissions, newest first."""
        query = {"leaderboard": board, "limit": limit, "offset": offset}
        return parse(list[Listed], self._get("user", "submissions", signed=True, params=query))

    def submission(self, submission_id: int) -> Submission | None:
        """None if it was deleted, or belongs to another account."""
        with self._open("GET", "user", "submissions", str(submission_id), signed=True) as response:
            # A proxy's 404 must not pass for the server's word that the submission is gone.
            detail = error_detail(response.content) if response.status_code in (403, 404) else ""
            if "submission" in detail.lower():
                return None
            return parse(Submission, self._checked(response).content)

    def send_async(self, upload: Upload, source: bytes) -> int:
        """Queue the file, and return the submission's id."""
        with self._post(upload, source, "submission") as response:
            return parse(Accepted, self._checked(response).content).details.id

    def send_sse(self, upload: Upload, source: bytes) -> Job:
        """Send the file, and hold the connection until its job has ended."""
        with self._post(upload, source) as response:
            lines = self._checked(response).iter_lines(chunk_size=None)
            return read_events(map(self.without_id, lines))

    def without_id(self, text: bytes) -> bytes:
        """For text that will be shown or stored, in case someone has echoed the id into it."""
        if self.identity is None:
            return text
        return text.replace(self.identity.get_secret_value().encode(), b"[id]")

    def _get(self, *path: str, signed: bool = False, **options: Any) -> bytes:
        with self._open("GET", *path, signed=signed, **options) as response:
            return self._checked(response).content

    @contextmanager
    def _post(self, upload: Upload, source: bytes, *prefix: str) -> Iterator[requests.Response]:
        path = (*prefix, upload.board, upload.gpu, upload.mode)
        files = {"file": (upload.file_name, source)}
        with self._open("POST", *path, signed=True, files=files, stream=True) as response:
            yield response

    @contextmanager
    def _open(
        self, method: str, *path: str, signed: bool, **options: Any
    ) -> Iterator[requests.Response]:
        url = "/".join((self.url, *(quote(part, safe="") for part in path)))
        headers = {ID_HEADER: self.identity.get_secret_value()} if signed and self.identity else {}
        timeout = (CONNECT_TIMEOUT_S, READ_TIMEOUT_S if method == "GET" else UPLOAD_TIMEOUT_S)
        try:
            # requests would carry the id header along to wherever a redirect points.
            with requests.request(
                method, url, headers=headers, timeout=timeout, allow_redirects=False, **options
            ) as response:
                yield response
        except requests.RequestException as failure:
            raise self._fault(failure) from None

    def _checked(self, response: requests.Response) -> requests.Response:
        status = response.status_code
        if status < 300:
            return response
        if status < 400:
            raise Rejection(
                f"{self.url} answers with a redirect, which is never followed because the id would "
                f"go with it. Set {URL_VARIABLE} to the server's own address.",
                Exit.USAGE,
            )
        detail = error_detail(self.without_id(response.content))
        raise rejection_of(status, detail) or ServiceFault(
            f"the server failed with HTTP {status} ({one_line(detail) or 'no reason given'}). "
            "Try again later."
        )

    def _fault(self, failure: requests.RequestException) -> ServiceFault:
        advice = f"Check the network and {URL_VARIABLE}."
        if isinstance(failure, requests.exceptions.SSLError):
            return ServiceFault(f"the secure connection to {self.url} failed. {advice}")
        # urllib3 reports a failure to connect in this way, and one after sending in others.
        if any(isinstance(cause, MaxRetryError) for cause in failure.args):
            return Unreachable(f"cannot reach {self.url}. {advice}")
        what = "timed out" if isinstance(failure, requests.Timeout) else "was lost"
        return ServiceFault(f"the connection to {self.url} {what}. {advice}")
