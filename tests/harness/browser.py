"""Follows links as a browser does, with its cookies, and no further than loopback."""

import re
from urllib.parse import urlsplit

import aiohttp
from yarl import URL


class Browser:
    def __init__(self, **cookies):
        self.jar = aiohttp.CookieJar(unsafe=True)
        self.jar.update_cookies(cookies, URL("http://127.0.0.1"))
        self.tokens = {}
        """What the console's script keeps, by origin."""

    async def open(self, url, form=None, *, until=None):
        """The status and text of the last page.

        With `until`, the first URL that holds it is given, and not opened.
        """
        async with aiohttp.ClientSession(cookie_jar=self.jar) as session:
            for _ in range(20):
                assert urlsplit(url).hostname in ("127.0.0.1", "localhost"), url
                if until and until in urlsplit(url).path:
                    return url
                verb = "POST" if form else "GET"
                address = URL(url, encoded=True)
                headers = (
                    {"x-csrf-token": token} if (token := self.tokens.get(address.origin())) else {}
                )
                async with session.request(
                    verb, address, data=form, headers=headers, allow_redirects=False
                ) as answer:
                    location, text = answer.headers.get("location"), await answer.text()
                if given := re.search(r'open.js" data-token="(\w+)" data-page="([^"#]*)', text):
                    self.tokens[address.origin()], location = given[1], given[2]
                if location is None:
                    return answer.status, text
                url, form = str(address.join(URL(location, encoded=True))), None
        raise AssertionError("It redirects for ever")
