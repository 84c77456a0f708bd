# Redis, an example worker, and the dashboard at http://localhost:8000:
#
#   export RDURABLE_TOKEN=$(openssl rand -hex 16)
#   docker compose up

x-rdurable: &rdurable
  build: .
  init: true
  restart: unless-stopped
  depends_on:
    redis:
      condition: service_healthy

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
    healthcheck:
      test: python -c "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz')"
      interval: 10s
      timeout: 5s

volumes:
  redis-data:
