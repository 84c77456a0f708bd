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
#
# The profile `cluster` adds a Redis Cluster of three primaries with a replica each, and a worker and a
# dashboard, at http://localhost:8002, whose namespace has 12 partitions:
#
#   docker compose --profile cluster up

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

x-node: &node
  image: redis:8
  profiles: [cluster]
  command: >-
    redis-server --cluster-enabled yes --cluster-require-full-coverage no
    --appendonly yes --appendfsync always --maxmemory-policy noeviction
  restart: unless-stopped
  healthcheck:
    test: redis-cli ping | grep -q PONG
    interval: 2s
    timeout: 2s
    retries: 30

x-on-cluster: &on-cluster
  <<: *rdurable
  profiles: [cluster]
  networks: [cluster]
  depends_on:
    form-cluster:
      condition: service_completed_successfully

x-cluster-settings: &cluster-settings
  RDURABLE_URL: redis+cluster://node-1:6379,node-2:6379,node-3:6379
  RDURABLE_PARTITIONS: 12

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

  # Nodes find each other by address, so theirs are fixed.
  node-1:
    <<: *node
    networks: {cluster: {ipv4_address: 172.29.0.11}}
    volumes: [node-1-data:/data]

  node-2:
    <<: *node
    networks: {cluster: {ipv4_address: 172.29.0.12}}
    volumes: [node-2-data:/data]

  node-3:
    <<: *node
    networks: {cluster: {ipv4_address: 172.29.0.13}}
    volumes: [node-3-data:/data]

  node-4:
    <<: *node
    networks: {cluster: {ipv4_address: 172.29.0.14}}
    volumes: [node-4-data:/data]

  node-5:
    <<: *node
    networks: {cluster: {ipv4_address: 172.29.0.15}}
    volumes: [node-5-data:/data]

  node-6:
    <<: *node
    networks: {cluster: {ipv4_address: 172.29.0.16}}
    volumes: [node-6-data:/data]

  form-cluster:
    image: redis:8
    profiles: [cluster]
    networks: [cluster]
    depends_on:
      node-1: {condition: service_healthy}
      node-2: {condition: service_healthy}
      node-3: {condition: service_healthy}
      node-4: {condition: service_healthy}
      node-5: {condition: service_healthy}
      node-6: {condition: service_healthy}
    command:
      - sh
      - -c
      - >-
        redis-cli -h node-1 cluster info | grep -q cluster_slots_assigned:16384 ||
        redis-cli --cluster create 172.29.0.11:6379 172.29.0.12:6379 172.29.0.13:6379
        172.29.0.14:6379 172.29.0.15:6379 172.29.0.16:6379 --cluster-replicas 1 --cluster-yes

  cluster-worker:
    <<: *on-cluster
    command: rdurable worker examples/checkout.py
    environment:
      <<: *cluster-settings
      RDURABLE_PUBLIC_URL: http://localhost:8002
    stop_grace_period: 1m

  cluster-dashboard:
    <<: *on-cluster
    command: rdurable serve --host 0.0.0.0 --port 8000
    restart: on-failure:3
    environment:
      <<: *cluster-settings
      RDURABLE_TOKEN:
    ports:
      - 127.0.0.1:8002:8000
    healthcheck: *ready

networks:
  cluster:
    ipam:
      config:
        - {subnet: 172.29.0.0/24, ip_range: 172.29.0.128/25}

volumes:
  node-1-data:
  node-2-data:
  node-3-data:
  node-4-data:
  node-5-data:
  node-6-data:
  redis-data:
  postgres-data:
  blobs:
