# The image that you built from the Dockerfile, with its tag or digest.
image: ""
replicas: 2

# The text of pratique.yaml. Give it with --set-file settings=pratique.yaml. With
# releases.trusted_keys in it, the replicas take everything else from the published release.
settings: ""

# A Secret with the entry keys.json, and a Secret whose entries become environment variables, such
# as the STORE_URL of your PostgreSQL database. The chart creates neither.
keysSecret: pratique-keys
envSecret: pratique-env

resources:
  requests: {cpu: 500m, memory: 384Mi}
  limits: {memory: 1Gi}

networkPolicy:
  # Who may reach the hosts' port and the console's port, as lists of network policy peers. The
  # replicas can always reach each other. An empty list admits nobody else.
  hostsFrom: []
  consoleFrom: []
  # Egress rules for PostgreSQL, the issuers and the upstreams. An empty list allows all egress.
  egress: []
