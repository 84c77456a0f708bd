# Redis, an example worker, and the dashboard at http://localhost:8000:
#
#   export RDURABLE_TOKEN=$(openssl rand -hex 16)
#   docker compose up
#
# The profile `storage` adds a worker and a dashboard, at http://localhost:8001, that use blobs, encryption
# and an archive in PostgreSQL. Keep the key and the password, since what is stored needs them:
#
#   export RDURABLE_ENCRYPTION_KEYS=first:$(openssl rand -base64 32) POSTGRES_PASSWORD=$(openssl rand -hex 16)
#   docker compose --profile storage up

x-rdurable: &rdurable
  build: .
  init: true
  restart: unless-stopped
  depends_on:
    redis:
      condition: service_healthy

x-storage: &storage
  <<: *rdurable
  profiles: [storage]
  restart: on-failure:3
  depends_on:
    redis:
      condition: service_healthy
    postgres:
      condition: service_healthy
  volumes:
    - blobs:/blobs

x-storage-settings: &storage-settings
  RDURABLE_URL: redis://redis:6379
  # Its own, since the plain worker could not read these runs.
  RDURABLE_NAMESPACE: storage
  RDURABLE_BLOB_STORE: file:///blobs
  # Without a key this gives a setting that is refused, so that nothing is stored in clear by mistake.
  RDURABLE_ENCRYPTION_KEYS: ${RDURABLE_ENCRYPTION_KEYS:-missing}
  RDURABLE_ARCHIVE: postgresql://rdurable:${POSTGRES_PASSWORD:-}@postgres/rdurable
  RDURABLE_RETENTION: 1m
  RDURABLE_FAILED_RETENTION: 7d

services:
  redis:
    image: redis:8
    command: redis-server --appendonly yes --appendfsync always --maxmemory-policy noeviction
    restart: unless-stopped
    ports:
      - 127.0.0.1:6379:6379
    volumes:
      - redis-data:/data
    healthcheck:
      # redis-cli exits with 0 on the LOADING error too.
      test: redis-cli ping | grep -q PONG
      interval: 2s
      timeout: 2s
      retries: 30

  worker:
    <<: *rdurable
    command: rdurable worker examples/checkout.py
    environment:
      RDURABLE_URL: redis://redis:6379
      RDURABLE_PUBLIC_URL: http://localhost:8000
    # Time for steps in flight to finish.
    stop_grace_period: 1m

  dashboard:
    <<: *rdurable
    command: rdurable serve --host 0.0.0.0 --port 8000
    # Limited, since no restart can supply a missing token.
    restart: on-failure:3
    environment:
      RDURABLE_URL: redis://redis:6379
      # Taken from your shell. Without it this service says so and stops after three restarts.
      # The others need none.
      RDURABLE_TOKEN:
    ports:
      - 127.0.0.1:8000:8000
    healthcheck: &ready
      test: python -c "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz')"
      interval: 10s
      timeout: 5s

  postgres:
    image: postgres:17
    profiles: [storage]
    restart: on-failure:3
    environment:
      POSTGRES_USER: rdurable
      POSTGRES_PASSWORD:
    volumes:
      - postgres-data:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the server that first makes the database listens only on a socket.
      test: pg_isready --host 127.0.0.1 --username rdurable
      interval: 2s
      timeout: 2s
      retries: 30

  storage-worker:
    <<: *storage
    command: rdurable worker examples/checkout.py
    environment:
      <<: *storage-settings
      RDURABLE_PUBLIC_URL: http://localhost:8001
    stop_grace_period: 1m

  storage-dashboard:
    <<: *storage
    command: rdurable serve --host 0.0.0.0 --port 8000
    environment:
      <<: *storage-settings
      RDURABLE_TOKEN:
    ports:
      - 127.0.0.1:8001:8000
    healthcheck: *ready

volumes:
  redis-data:
  postgres-data:
  blobs:
