# Rules see this file as `data`.
#
# A caller needs a role that lists one of their groups, the upstream and the effect. "*" stands for
# any. With no roles, nobody may use anything.
roles:
  # Every caller may use all that is approved. Remove this role when you add narrower ones.
  everyone:
    groups: ["*"]
    upstreams: ["*"]
    effects: ["*"]
#  engineer:
#    groups: [engineering]
#    upstreams: ["*"]
#    effects: [read, write, irreversible]
#  contractor:
#    groups: [contractors]
#    upstreams: [git]
#    effects: [read]
