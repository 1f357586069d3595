"""The configuration files of agent hosts: importing their servers, and pointing them at the proxy."""
