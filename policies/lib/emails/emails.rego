# Email addresses. A display name, a second address or a routing character makes one unclear.
package lib.emails

import data.lib.urls

# One bare address, at one of the domains. `*.example.com` stands for every name under it.
at(address, domains) if {
	is_string(address)
	regex.match(`^[\w.+'-]+@[A-Za-z0-9-]+(\.[A-Za-z0-9-]+)+$`, address)
	some listed in domains
	urls.matches(lower(split(address, "@")[1]), lower(listed))
}

# A list of them, which may be empty.
all_at(addresses, domains) if {
	is_array(addresses)
	every address in addresses {
		at(address, domains)
	}
}
