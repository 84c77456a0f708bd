"""A TCP proxy in front of one Redis on loopback, which loses replies, stalls and cuts on request."""

import asyncio
import re
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

_LOADING_SCRIPT = re.compile(rb"-NOSCRIPT|\$40\r\n[0-9a-f]{40}\r\n")  # so the request has yet to run


class Proxy:
    """`with Proxy(server.url) as proxy:` gives `proxy.url`. It has a thread of its own."""

    def __init__(self, url):
        self._port = urlsplit(url).port
        self._replies = []
        self._pushes = []
        self._writers = set()
        self._refusing = False
        self._rate = None
        self._free_at = {}  # when each direction has carried what it was given
        self._flowing = asyncio.Event()
        self._flowing.set()

    def __enter__(self):
        listening = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(listening)), daemon=True)
        self._thread.start()
        listening.wait()
        return self

    def __exit__(self, *exc_info):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    def drop_reply(self, containing=b"EVALSHA"):
        """Let the next request with these bytes run, then close its connection in place of the reply.

        Gives a `threading.Event` that is set once that has happened.
        """
        return self._plan(self._replies, containing)

    def drop_push(self, containing=b"smessage"):
        """Swallow the next pushed message with these bytes, and keep its connection. Gives an event too."""
        return self._plan(self._pushes, containing)

    def redirect(self, url):
        """Send new connections to another server and leave the open ones, as a change in DNS does."""
        self._port = urlsplit(url).port

    def throttle(self, bytes_per_second):
        """Have all connections share a link of this speed in each direction."""
        self._rate = bytes_per_second

    def cut(self):
        """Close every connection. New ones are accepted."""
        self._do(self._cut)

    @contextmanager
    def stalled(self):
        """Pass nothing on and close nothing. What was held up is delivered afterwards, late."""
        self._do(self._flowing.clear)
        try:
            yield
        finally:
            self._do(self._flowing.set)

    @contextmanager
    def down(self):
        """Close every connection, and each new one."""
        self._refusing = True
        self.cut()
        try:
            yield
        finally:
            self._refusing = False

    def _plan(self, plans, containing):
        happened = threading.Event()
        self._do(lambda: plans.append((containing, happened)))
        return happened

    def _do(self, action):
        async def do():
            action()

        asyncio.run_coroutine_threadsafe(do(), self._loop).result()

    def _cut(self):
        for writer in self._writers:
            writer.transport.abort()

    async def _serve(self, listening):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        self.url = f"redis://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        listening.set()
        await self._stop.wait()
        self._loop.remove_reader(server.sockets[0])  # closing now would leak a socket that is half accepted
        self._refusing = True
        self._flowing.set()
        while others := asyncio.all_tasks() - {asyncio.current_task()}:
            self._cut()
            await asyncio.wait(others, timeout=0.01)
        server.close()

    async def _relay(self, from_client, to_client):
        doomed = None

        def request(data):
            nonlocal doomed
            doomed = doomed or _take(self._replies, data)
            return data

        def reply(data):
            if doomed and not _LOADING_SCRIPT.match(data):
                doomed.set()
                raise ConnectionResetError
            whole = data.startswith(b"*3\r\n$8\r\nsmessage") and data.endswith(b"]\r\n")
            if whole and (happened := _take(self._pushes, data)):
                happened.set()
                return b""
            return data

        writers = [to_client]
        try:
            with suppress(OSError):
                from_server, to_server = await asyncio.open_connection("127.0.0.1", self._port)
                writers.append(to_server)
                if not self._refusing:
                    self._writers.update(writers)
                    await asyncio.gather(
                        self._pump(from_client, to_server, request), self._pump(from_server, to_client, reply)
                    )
        finally:
            self._writers.difference_update(writers)
            for writer in writers:
                writer.transport.abort()

    async def _carry(self, direction, size):
        now = self._loop.time()
        # A little credit makes up for sleeps that run over.
        free_at = self._free_at[direction] = (
            max(self._free_at.get(direction, 0), now - 0.01) + size / self._rate
        )
        await asyncio.sleep(free_at - now)

    async def _pump(self, reader, writer, tamper):
        with suppress(OSError):
            while data := await reader.read(2**16):
                await self._flowing.wait()
                if self._rate:
                    await self._carry(tamper.__name__, len(data))
                if writer.is_closing():
                    break
                writer.write(tamper(data))
                await writer.drain()
        await self._flowing.wait()
        writer.close()


def _take(plans, data):
    for plan in plans:
        if plan[0] in data:
            plans.remove(plan)
            return plan[1]
