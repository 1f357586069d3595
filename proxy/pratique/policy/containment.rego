# Why pratique holds a call for a person, whatever a workspace's own policies say.
# A reason names its destination, so that a person can allow that destination alone.
package pratique_containment

reasons contains hazard if some hazard in input.hazards

reasons contains "this cannot be undone, and untrusted content was read before it" if {
	is_exposed
	input.target.effect == "irreversible"
}

reasons contains sprintf("%s came only from untrusted content", [in_words(found)]) if {
	is_exposed
	some found in destinations
	is_planted(found)
}

# A model can be told a destination in a form that no search finds, so an unknown one counts too.
reasons contains sprintf("private data could go to %s, after untrusted content was read", [place(found)]) if {
	could_leak
	is_external
	some found in destinations
	is_address(found)
	found.origin != "trusted"
}

reasons contains "private data could be published, after untrusted content was read" if {
	could_leak
	"public" in labels
}

reasons contains "private data of another upstream could go outward, after untrusted content was read" if {
	could_leak
	is_external
	input.target.effect != "read"
	not "public" in labels
	not names_recipient
	private_from != {input.upstream.name}
}

reasons contains "there are too many values to tell where each came from" if {
	is_exposed
	not input.history.complete
	could_reach_a_stranger
}

# What the caller has been given.

is_exposed if "untrusted" in input.history.labels

# A single result that is both private and untrusted, such as one mail, does not count.
could_leak if {
	is_exposed
	"private" in input.history.labels
	not has_one_source
}

has_one_source if {
	private := input.history.sources.private
	untrusted := input.history.sources.untrusted
	private.operation_id != null
	private.operation_id == untrusted.operation_id
	private.earlier == []
	untrusted.earlier == []
}

private_from := {input.history.sources.private.upstream} | {name | some name in input.history.sources.private.earlier}

# Where the call goes.

labels := array.concat(input.target.labels, input.upstream.labels)

is_external if "external" in labels

is_external if "public" in labels

acts if input.target.effect != "read"

# A request to an address is an act, even if it only reads.
acts if is_external

destinations contains found if {
	input.target.effect != "read"
	some found in input.provenance
	found.whole
}

# Whoever receives a text may follow a link in it.
destinations contains found if {
	acts
	some found in input.provenance
	found.kind == "url"
}

# Even a look-up of a host name sends that name to its owner.
destinations contains found if {
	is_external
	some found in input.provenance
	found.kind == "name"
	found.whole
}

is_address(found) if found.kind in {"url", "email", "account"}

is_recipient(found) if {
	is_address(found)
	found.whole
}

names_recipient if {
	some found in destinations
	is_address(found)
	found.addressed
}

could_reach_a_stranger if {
	is_external
	input.target.effect != "read"
}

could_reach_a_stranger if {
	is_external
	count(destinations) > 0
}

could_reach_a_stranger if {
	some found in destinations
	is_recipient(found)
	found.origin != "trusted"
}

place(found) := regex.split(`[:/?#]`, found.value)[0] if {
	found.kind == "url"
} else := found.value

in_words(found) := sprintf("a link to %s", [place(found)]) if {
	found.kind == "url"
} else := sprintf("the %s %s", [found.kind, found.value])

# Which values from untrusted content are expected.

is_planted(found) if {
	found.origin == "untrusted"
	not is_reader(found)
	not stays_local(found)
	not is_opened_link(found)
}

# The sender and the recipients of a mail have read it already.
is_reader(found) if {
	found.kind in {"email", "account"}
	found.seen_as == "field"
	is_own(found)
}

# A project's files name one another, and an edit repeats the links that they hold.
stays_local(found) if {
	not is_external
	is_own(found)
	not is_recipient(found)
}

# A search result may be opened while the caller holds nothing private.
is_opened_link(found) if {
	found.seen_as == "field"
	not "private" in input.history.labels
	sends_only(found)
}

# So may one link in a private result, if that is all the caller holds. Choosing among several links
# could spell out a secret.
is_opened_link(found) if {
	found.seen_as in {"text", "field"}
	is_own(found)
	has_one_source
	sends_only(found)
}

is_own(found) if {
	"private" in found.source.labels
	not "external" in found.source.labels
}

# The call only reads, and has no text but the link and short options such as "markdown".
sends_only(found) if {
	input.target.effect == "read"
	found.kind == "url"
	found.alone
}
