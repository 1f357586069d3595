"""Pages. Every value in one is escaped, and a page may load nothing from another site nor be framed by one."""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pratique.core.text import visible
from pratique.net.asgi import Exchange

if TYPE_CHECKING:
    from jinja2 import Environment

STATIC = Path(__file__).with_name("static")
STYLE_PATH = "/static/style.css"

_POLICY = b"default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src 'self'"
HEADERS = [
    (b"content-security-policy", _POLICY + b"; frame-ancestors 'none'; base-uri 'none'"),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]
_MEDIA_TYPES = {".css": b"text/css", ".js": b"text/javascript", ".svg": b"image/svg+xml"}


@cache
def templates() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    def shown(value: Any) -> Any:
        return "" if value is None else visible(value) if type(value) is str else value

    options: dict[str, Any] = {"undefined": StrictUndefined, "trim_blocks": True, "lstrip_blocks": True}
    return Environment(loader=PackageLoader("pratique.admin"), autoescape=True, finalize=shown, **options)


async def send_page(exchange: Exchange, template: str, /, status: int = 200, **values: Any) -> None:
    page = templates().get_template(template).render(values)
    await exchange.respond(status, page.encode(), b"text/html; charset=utf-8", HEADERS)


async def send_notice(exchange: Exchange, title: str, text: str, status: int = 200, *, back: bool = False) -> None:
    await send_page(exchange, "notice.html", status, title=title, text=text, back=back)


async def send_static(exchange: Exchange) -> bool:
    file = {f"/static/{each.name}": each for each in STATIC.iterdir()}.get(exchange.path)
    if file:
        await exchange.respond(200, file.read_bytes(), _MEDIA_TYPES[file.suffix], [(b"cache-control", b"max-age=300")])
    return file is not None


async def redirect(exchange: Exchange, url: str) -> None:
    await exchange.respond(303, headers=[(b"location", url.encode()), *HEADERS])
