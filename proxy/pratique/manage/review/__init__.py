"""Approves, rejects and revokes the descriptors that upstreams offer.

A descriptor is something that an upstream declares, such as a tool. A form is one exact version of
it, identified by its digest. A pin lists a descriptor's approved forms with its terms, which are
its effect and labels. A finding is a form that was seen and is not approved.
"""
