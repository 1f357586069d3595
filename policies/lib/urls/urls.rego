# URLs. Only the plain form that every parser reads alike has a host.
package lib.urls

# An HTTPS URL on one of the hosts. `*.example.com` stands for every name under it. A port must be listed with its host.
on(url, hosts) if {
	name := host(url)
	some listed in hosts
	matches(name, lower(listed))
}

host(url) := trim_suffix(lower(found[1]), ":443") if {
	is_string(url)
	some found in regex.find_all_string_submatch_n(_plain, url, 1)
}

matches(name, listed) if name == listed

matches(name, listed) if {
	startswith(listed, "*.")
	endswith(name, trim_prefix(listed, "*"))
}

_plain := `^(?i:https)://([A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)*(?::\d+)?)(?:[/?#][^\s\\\x00-\x1f]*)?$`
