# This repository is itself a workspace. After scripts/setup, serve it with: .venv/bin/pratique serve
# yaml-language-server: $schema=proxy/pratique/workspace/pratique.schema.json
version: 1
upstreams:
  time:
    # The time zone is named, because the server writes it into its descriptors.
    command: ["${workspace}/.venv/bin/uvx", mcp-server-time==2026.10.19, --local-timezone, UTC]
