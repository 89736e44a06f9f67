# A daemon that hosts send their records to, its ClickHouse server, and the dashboard.
# docs/how-to/deploy.md says what to put in .env and tls/ beside this file.
name: sandtrail

x-sandtrail: &sandtrail
  image: sandtrail:0.1.0
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  secrets: [certificate, key]

services:
  clickhouse:
    image: clickhouse/clickhouse-server:26.3
    restart: unless-stopped
    environment:
      CLICKHOUSE_USER: sandtrail
      CLICKHOUSE_PASSWORD: ${CLICKHOUSE_PASSWORD:?set it in deploy/.env}
    networks: [database]
    volumes: ["clickhouse:/var/lib/clickhouse"]
    ulimits:
      nofile: 262144
    healthcheck:
      # By name, because during its first start the server listens on loopback only.
      test: [CMD, wget, --quiet, --spider, "http://clickhouse:8123/ping"]
      interval: 5s
      retries: 24

  sandtrail:
    <<: *sandtrail
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command:
      - serve
      - --host=0.0.0.0
      - --port=8443
      - --tls-cert=/run/secrets/certificate
      - --tls-key=/run/secrets/key
    environment:
      SANDTRAIL_CLICKHOUSE_URL: http://sandtrail:${CLICKHOUSE_PASSWORD}@clickhouse:8123/
      SANDTRAIL_TOKEN: ${SANDTRAIL_TOKEN:?set it in deploy/.env}
    hostname: sandtrail
    networks: [default, database]
    ports: ["${PUBLISH_ON:-127.0.0.1}:8443:8443"]
    volumes: ["home:/var/lib/sandtrail"]
    depends_on:
      clickhouse: {condition: service_healthy}
    healthcheck:
      test: [CMD, python3, -c, "import socket; socket.create_connection(('127.0.0.1', 8443), 3)"]
      interval: 10s
      start_period: 60s

  # It holds no token and sees no journal: it acts with the token of whoever logs in.
  dashboard:
    <<: *sandtrail
    pull_policy: never
    command:
      - dashboard
      - --host=0.0.0.0
      - --port=8501
      - --tls-cert=/run/secrets/certificate
      - --tls-key=/run/secrets/key
    environment:
      SANDTRAIL_URL: https://sandtrail:8443
      SSL_CERT_FILE: /run/secrets/certificate
    ports: ["${PUBLISH_ON:-127.0.0.1}:8501:8501"]
    depends_on:
      sandtrail: {condition: service_healthy}

networks:
  database: {internal: true}

volumes:
  clickhouse:
  home:

secrets:
  certificate: {file: tls/certificate.pem}
  key: {file: tls/key.pem}
