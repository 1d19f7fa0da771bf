# One primary and two replicas, which also answer as Sentinels for "mymaster".
# docs/docker.md lists the settings that .env can hold.
#
#   From this machine       127.0.0.1:26381 to 26383, and a status page at http://127.0.0.1:9122
#   From other containers   group1:26379 to group3:26379

x-node: &node
  image: ${SLOTRAFT_IMAGE:-slotraft}
  pull_policy: never
  # Each node's "command" follows these.
  entrypoint:
    - slotraft
    - --cluster-nodes group1:6379,group2:6379,group3:6379
    - --sentinel-port 26379
    - --requirepass-env REDISCLI_AUTH
    # The network is private, and its ports are published on loopback only.
    - --protected-mode no
    - --metrics-port 9121
  environment:
    REDISCLI_AUTH: ${SLOTRAFT_PASSWORD:-}
  # A stopped node's name must not be looked up outside, where it may be another machine's.
  dns: 127.0.0.1
  dns_opt: ["timeout:1", "attempts:1"]
  init: true
  restart: unless-stopped
  # A node hands its office over, and saves a snapshot.
  stop_grace_period: 1m
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  group1:
    <<: *node
    # The others use its image.
    build:
      context: .
      args:
        BUILDER: ${SLOTRAFT_BUILDER:-rust:1.95-bookworm}
    command:
      - --published-port ${SLOTRAFT_GROUP_PORT_1:-6381}
      - --published-sentinel-port ${SLOTRAFT_SENTINEL_PORT_1:-26381}
    ports:
      - 127.0.0.1:${SLOTRAFT_GROUP_PORT_1:-6381}:${SLOTRAFT_GROUP_PORT_1:-6381}
      - 127.0.0.1:${SLOTRAFT_SENTINEL_PORT_1:-26381}:${SLOTRAFT_SENTINEL_PORT_1:-26381}
      - 127.0.0.1:${SLOTRAFT_GROUP_STATUS_PORT:-9122}:9121
    volumes: ["group1:/data"]

  group2:
    <<: *node
    command:
      - --published-port ${SLOTRAFT_GROUP_PORT_2:-6382}
      - --published-sentinel-port ${SLOTRAFT_SENTINEL_PORT_2:-26382}
    ports:
      - 127.0.0.1:${SLOTRAFT_GROUP_PORT_2:-6382}:${SLOTRAFT_GROUP_PORT_2:-6382}
      - 127.0.0.1:${SLOTRAFT_SENTINEL_PORT_2:-26382}:${SLOTRAFT_SENTINEL_PORT_2:-26382}
    volumes: ["group2:/data"]

  group3:
    <<: *node
    command:
      - --published-port ${SLOTRAFT_GROUP_PORT_3:-6383}
      - --published-sentinel-port ${SLOTRAFT_SENTINEL_PORT_3:-26383}
    ports:
      - 127.0.0.1:${SLOTRAFT_GROUP_PORT_3:-6383}:${SLOTRAFT_GROUP_PORT_3:-6383}
      - 127.0.0.1:${SLOTRAFT_SENTINEL_PORT_3:-26383}:${SLOTRAFT_SENTINEL_PORT_3:-26383}
    volumes: ["group3:/data"]

volumes:
  group1:
  group2:
  group3:
