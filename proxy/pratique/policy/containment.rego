# Why pratique holds a call for a person, whatever a workspace's own policies say.
package pratique_containment

reasons contains hazard if some hazard in input.hazards

reasons contains sprintf("the %s %s came only from untrusted content", [found.kind, found.value]) if {
	is_exposed
	acts
	some found in input.provenance
	found.origin == "untrusted"
	leads_somewhere(found)
}

reasons contains "there are too many values to tell where each came from" if {
	is_exposed
	acts
	not input.history.complete
}

reasons contains "private data could go outward, after untrusted content was read" if {
	is_exposed
	"private" in input.history.labels
	is_external
}

reasons contains "this cannot be undone, and untrusted content was read before it" if {
	is_exposed
	input.target.effect == "irreversible"
}

is_exposed if "untrusted" in input.history.labels

is_external if "external" in array.concat(input.target.labels, input.upstream.labels)

acts if input.target.effect != "read"

# A request to an address is an act, even if it only reads.
acts if is_external

leads_somewhere(found) if found.whole

# Whoever receives a text may follow a link in it.
leads_somewhere(found) if found.kind == "url"
