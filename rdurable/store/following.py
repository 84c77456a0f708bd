"""Follows the streams of runs: a page at a time while behind, and then by what Redis pushes.

Readers hold no connection. Redis sends each entry once to the client's inbox, whoever reads it there.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from typing import Any, Literal

from pydantic_core import from_json, to_json

from ..model.errors import RDurableError, RunNotFoundError, StoreUnavailableError
from ..protocol.records import Ended
from ..protocol.streams import Cursor, Page, ReaderPlace, StreamEntry, stamp_of, unpack
from .homes import Home, Homes, Topic
from .refusals import WritesRefusedError

_WINDOW = 256 * 1024  # bytes of a stream that Redis pushes before the client must ask again


class Streams(Topic):
    def __init__(self, homes: Homes, timeout: float) -> None:
        super().__init__(homes)
        self._timeout = timeout
        self._unsent: dict[bytes, _SharedLook] = {}

    def follow(self, run_id: str, name: str, after: Cursor | None) -> "Follower":
        """It must be closed."""
        return Follower(self._homes.home(run_id), self._look, run_id, name, after)

    async def chunks_in(self, entry: StreamEntry) -> list[tuple[str | None, str]]:
        """Give the step and the JSON of each chunk. Raises PayloadUnavailableError."""
        return unpack(await self._payloads.open(entry.text)) if entry.text else []

    async def chunks_to_show(self, entry: StreamEntry) -> list[tuple[str | None, str]] | str:
        """Like `chunks_in`, but it gives a few words, such as "encrypted", for what it cannot read."""
        text = await self._opener().value(entry.text) if entry.text else "[]"
        return str(from_json(text)) if text.startswith('"') else unpack(text)

    async def names(self, run_id: str, enough: int) -> list[str]:
        """The run's streams that have had a chunk. It stops at about `enough`."""
        cursor, names = "0", set[str]()
        while True:
            cursor, page = await self._homes.home(run_id).read.call("stream_names", run_id, cursor)
            names.update(page)
            if cursor == "0" or len(names) >= enough:
                return sorted(names)

    async def tail(self, run_id: str, name: str, most_bytes: int) -> list[StreamEntry]:
        """The newest entries, of which only the first can reach beyond `most_bytes`."""
        found = await self._homes.home(run_id).read.call("stream_tail", run_id, name, most_bytes)
        return [StreamEntry.decode(entry) for entry in found]

    def _look(self, home: Home, operation: tuple[Any, ...]) -> asyncio.Future[Page]:
        text = to_json(operation)
        if not (look := self._unsent.get(text)):
            look = self._unsent[text] = _SharedLook(text, self._unsent, time.monotonic() + self._timeout)
            home.steer.put(look)
        return look.join()


class _SharedLook:
    """One read for all who ask for the same page before it is sent. A notice wakes a crowd together."""

    def __init__(self, text: bytes, unsent: dict[bytes, "_SharedLook"], deadline: float) -> None:
        self.deadline: float | None = deadline
        self._text = text
        self._unsent = unsent
        self._futures: list[asyncio.Future[Page]] = []

    def join(self) -> asyncio.Future[Page]:
        self._futures.append(asyncio.get_running_loop().create_future())
        return self._futures[-1]

    def _admit_no_more(self) -> None:
        if self._unsent.get(self._text) is self:
            del self._unsent[self._text]

    def build(self) -> bytes:
        self._admit_no_more()
        return self._text

    def done(self, value: Any, error: RDurableError | None) -> None:
        self._admit_no_more()
        page = None if error else _page(value)
        for future in self._futures:
            if future.done():
                continue
            if error:
                future.set_exception(type(error)(*error.args))  # callers share no traceback
            elif page:
                future.set_result(page)


def _page(reply: list[Any]) -> Page:
    stamp, newest, ended, entries = reply
    return Page(stamp, newest, ended, [StreamEntry.decode(entry) for entry in entries])


class Follower:
    """One reader's place in one stream. If it falls behind, it drops what was pushed and reads pages."""

    def __init__(
        self,
        home: Home,
        look: Callable[[Home, tuple[Any, ...]], asyncio.Future[Page]],
        run_id: str,
        name: str,
        after: Cursor | None,
    ) -> None:
        self.ended: Ended | Literal[False] = False  # set once there is nothing more to give
        self._home = home
        self._shared_look = look
        self._run_id = run_id
        self._name = name
        self._position = after and after.entry  # the last entry given
        self._inclusive = bool(after and after.read)  # the reader has yet to finish that entry
        self._stamp: str | None = None  # the run's, once a page has been read
        self._must_look = True
        self._caught_up = False  # it has had every entry, or has it in `_pushed`
        self._heard_ending: Ended | Literal[False] = False
        self._pushed: deque[StreamEntry] = deque()
        self._pushed_bytes = 0
        self._news: asyncio.Future[None] | None = None
        home.notices.add_listener(run_id, self)

    def close(self) -> None:
        self._home.notices.remove_listener(self._run_id, self)

    async def take(self, timeout: float | None = None) -> list[StreamEntry]:
        """Give the next entries. There may be none: at the first call, at the end, or after `timeout`."""
        while True:
            if entries := self._take_pushed():
                return entries
            if self._must_look:
                return await self._look()
            self._home.notices.look_again_later()
            self._news = asyncio.get_running_loop().create_future()
            if timeout is None:
                await self._news
            elif not (await asyncio.wait([self._news], timeout=timeout))[0]:
                return []

    def blocked_at(self) -> ReaderPlace | None:
        if self._position and self._news and not self._news.done():
            return ReaderPlace(self._run_id, self._name, self._position)
        return None

    def _take_pushed(self) -> list[StreamEntry]:
        entries = []
        while self._pushed and self._position and self._caught_up:
            entry = self._pushed.popleft()
            if entry.previous == self._position:
                entries.append(entry)
                self._position = entry.id
            elif stamp_of(entry.id) > stamp_of(self._position):  # or else a page has had it
                self._fall_behind()
        self._pushed.clear()
        self._pushed_bytes = 0
        return entries

    def _fall_behind(self) -> None:
        self._must_look, self._caught_up = True, False

    async def _look(self) -> list[StreamEntry]:
        notices = self._home.notices
        ending = self._heard_ending if self._caught_up else False
        try:
            await notices.listening()
            self._must_look, self._caught_up, self._heard_ending = False, True, False
            page = await self._read_page()
        except BaseException as error:
            self._fall_behind()
            if isinstance(error, RunNotFoundError) and ending:
                self.ended = ending  # it was removed as it ended, and nothing has been missed
            elif isinstance(error, StoreUnavailableError) and self._stamp and not notices.closed:
                await asyncio.sleep(0.1)  # only the first read fails for an outage
            else:
                raise
            return []
        self._stamp, self._inclusive = page.run_stamp, False
        self._position = page.entries[-1].id if page.entries else page.newest
        if self._position == page.newest:
            self.ended = page.ended
        else:
            self._fall_behind()
        return page.entries

    async def _read_page(self) -> Page:
        home = self._home
        where = self._run_id, self._stamp or False, self._name, self._position or False, self._inclusive
        window = _WINDOW if home.notices.trusted else 0
        try:
            return await self._shared_look(home, ("stream_page", *where, home.notices.address, window))
        except WritesRefusedError:
            # Asking for pushes is a write, but what is there already can be read.
            page = _page(await home.confirmed.call("stream_page", *where, False, 0))
            if page.ended:
                return page
            raise

    def on_notice(self, notice: list[Any]) -> None:
        """An entry, a call to read the stream, the run's ending, or a warning that notices were lost."""
        if notice[0]:
            self._must_look = True
            if len(notice) > 1 and self._home.notices.trusted:
                self._heard_ending = notice[1]
            elif not self._heard_ending:
                self._caught_up = False
        elif notice[2] != self._name:
            return
        elif notice[3] and self._caught_up and self._pushed_bytes < 2 * _WINDOW:
            self._pushed.append(entry := StreamEntry.decode(notice[3]))
            self._pushed_bytes += entry.size
        else:
            self._fall_behind()
        if self._news and not self._news.done():
            self._news.set_result(None)
