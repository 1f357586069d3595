# One replica on PostgreSQL. docs/operations.md says how to start it, and how to add more.
services:
  pratique:
    build: .
    depends_on:
      store:
        condition: service_healthy
    environment:
      STORE_URL: postgresql://pratique:${STORE_PASSWORD:?Choose a password of letters and digits}@store/pratique
    ports:
      - 127.0.0.1:8750:8750
    volumes:
      - ${WORKSPACE:?Name the workspace}/pratique.yaml:/workspace/pratique.yaml:ro
      - ${WORKSPACE:?Name the workspace}/policies:/workspace/policies:ro
      - ${WORKSPACE:?Name the workspace}/registry:/workspace/registry:ro
      - state:/workspace/.pratique
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    init: true
    restart: unless-stopped

  store:
    image: postgres:18
    environment:
      POSTGRES_USER: pratique
      POSTGRES_PASSWORD: ${STORE_PASSWORD:?Choose a password of letters and digits}
    volumes:
      - store:/var/lib/postgresql
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, pratique]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  state:
  store:
