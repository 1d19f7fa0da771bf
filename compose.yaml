# Three primaries and three replicas. docs/docker.md lists the settings that .env can hold.
#
#   From this machine       127.0.0.1:7001 to 7006, and a status page at http://127.0.0.1:9121
#   From other containers   node1:6379 to node6:6379

x-node: &node
  image: ${SLOTRAFT_IMAGE:-slotraft}
  pull_policy: never
  # Each node's "command" follows these.
  entrypoint:
    - slotraft
    - --cluster-enabled yes
    - --cluster-nodes node1:6379,node2:6379,node3:6379,node4:6379,node5:6379,node6:6379
    - --cluster-replicas 1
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
  node1:
    <<: *node
    # The others use its image.
    build:
      context: .
      args:
        BUILDER: ${SLOTRAFT_BUILDER:-rust:1.95-bookworm}
    command: --published-port ${SLOTRAFT_PORT_1:-7001}
    ports:
      - 127.0.0.1:${SLOTRAFT_PORT_1:-7001}:${SLOTRAFT_PORT_1:-7001}
      - 127.0.0.1:${SLOTRAFT_STATUS_PORT:-9121}:9121
    volumes: ["node1:/data"]

  node2:
    <<: *node
    command: --published-port ${SLOTRAFT_PORT_2:-7002}
    ports:
      - 127.0.0.1:${SLOTRAFT_PORT_2:-7002}:${SLOTRAFT_PORT_2:-7002}
    volumes: ["node2:/data"]

  node3:
    <<: *node
    command: --published-port ${SLOTRAFT_PORT_3:-7003}
    ports:
      - 127.0.0.1:${SLOTRAFT_PORT_3:-7003}:${SLOTRAFT_PORT_3:-7003}
    volumes: ["node3:/data"]

  node4:
    <<: *node
    command: --published-port ${SLOTRAFT_PORT_4:-7004}
    ports:
      - 127.0.0.1:${SLOTRAFT_PORT_4:-7004}:${SLOTRAFT_PORT_4:-7004}
    volumes: ["node4:/data"]

  node5:
    <<: *node
    command: --published-port ${SLOTRAFT_PORT_5:-7005}
    ports:
      - 127.0.0.1:${SLOTRAFT_PORT_5:-7005}:${SLOTRAFT_PORT_5:-7005}
    volumes: ["node5:/data"]

  node6:
    <<: *node
    command: --published-port ${SLOTRAFT_PORT_6:-7006}
    ports:
      - 127.0.0.1:${SLOTRAFT_PORT_6:-7006}:${SLOTRAFT_PORT_6:-7006}
    volumes: ["node6:/data"]

volumes:
  node1:
  node2:
  node3:
  node4:
  node5:
  node6:
