apiVersion: v2
name: pratique
description: A policy-enforcing proxy for MCP and A2A
version: 0.1.0
