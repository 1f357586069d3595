# The library is clean under Regal's own rules. The starter lies directly in policies/, and reads data.yaml.
project:
  roots: [policies]
ignore:
  files: ["main*.rego"]
rules:
  idiomatic:
    # The entry point is the proxy's query, which is not in this folder.
    no-defined-entrypoint:
      level: ignore
