"""An HTTP server on loopback that keeps what it is sent."""

from dataclasses import dataclass

from aiohttp import web


@dataclass
class Delivery:
    method: str
    path: str
    headers: dict
    body: bytes
    status: int
    """The status with which it was answered."""


class Receiver:
    def __init__(self):
        self.deliveries = []
        self.text = "{}"
        self.answers = []
        """Each `(status, headers)` is used once. After them, it answers 200."""

    async def __aenter__(self):
        self._runner = web.ServerRunner(web.Server(self._receive), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.port = self._runner.addresses[0][1]
        self.url = f"http://127.0.0.1:{self.port}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    async def _receive(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        body = await request.read()
        status, answering = self.answers.pop(0) if self.answers else (200, {})
        self.deliveries.append(Delivery(request.method, request.path_qs, headers, body, status))
        return web.Response(status=status, headers=answering, text=self.text)
