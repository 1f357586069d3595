package lib.urls_test

import data.lib.urls

hosts := {"example.com", "*.corp.example", "api.example:8443"}

test_listed if {
	every url in [
		"https://Example.com", "https://example.com:443/a?b",
		"https://a.corp.example#c", "https://api.example:8443/",
	] {
		urls.on(url, hosts)
	}
}

test_unlisted_or_unclear if {
	every url in [
		"http://example.com", "https://example.com.evil.example", "https://example.com@evil.example",
		`https://example.com\@evil.example`, "https://evil.example/example.com", "https://evilcorp.example",
		"https://example.com:8443", "https://example.com\n.evil.example", "example.com", null, {},
	] {
		not urls.on(url, hosts)
	}
}
