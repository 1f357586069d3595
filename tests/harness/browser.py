"""Follows links as a browser does, with its cookies, and no further than loopback."""

from urllib.parse import urlsplit

import aiohttp
from yarl import URL


class Browser:
    def __init__(self, **cookies):
        self.jar = aiohttp.CookieJar(unsafe=True)
        self.jar.update_cookies(cookies, URL("http://127.0.0.1"))

    async def open(self, url, form=None, *, until=None):
        """The status and text of the last page. With `until`, the first URL that holds it is given, and not opened."""
        async with aiohttp.ClientSession(cookie_jar=self.jar) as session:
            for _ in range(20):
                assert urlsplit(url).hostname in ("127.0.0.1", "localhost"), url
                if until and until in urlsplit(url).path:
                    return url
                verb = "POST" if form else "GET"
                async with session.request(verb, URL(url, encoded=True), data=form, allow_redirects=False) as answer:
                    if "location" not in answer.headers:
                        return answer.status, await answer.text()
                    url, form = str(answer.url.join(URL(answer.headers["location"], encoded=True))), None
        raise AssertionError("It redirects for ever")
