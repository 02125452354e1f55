# A cluster to try on one machine. Its passwords are for that alone.
#
#   docker compose -f deploy/compose.yaml up --build --detach --scale worker=4
#   docker compose -f deploy/compose.yaml run --rm partwise run /jobs/access-log.toml
#
# The status page is at http://127.0.0.1:8080.
name: partwise

x-partwise: &partwise
  image: partwise:local
  pull_policy: never
  read_only: true
  volumes:
    - ../examples:/jobs:ro
    # Merges spill here, so it is on disk and not in memory.
    - /tmp
  environment:
    PARTWISE_STATE: postgres://partwise:partwise@postgres/partwise
    PARTWISE_BROKER: amqp://partwise:partwise@rabbitmq/%2f
    APP_DATABASE_URL: postgres://partwise:partwise@postgres/partwise
  depends_on:
    postgres: { condition: service_healthy }
    rabbitmq: { condition: service_healthy }

services:
  postgres:
    image: postgres:17
    environment: { POSTGRES_USER: partwise, POSTGRES_PASSWORD: partwise }
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, partwise]
      interval: 2s
      retries: 30

  rabbitmq:
    image: rabbitmq:4
    environment: { RABBITMQ_DEFAULT_USER: partwise, RABBITMQ_DEFAULT_PASS: partwise }
    healthcheck:
      # As the server's own user: root would leave a cookie that the server cannot read.
      test: [CMD, gosu, rabbitmq, rabbitmq-diagnostics, -q, check_port_connectivity]
      interval: 5s
      retries: 30

  coordinator:
    <<: *partwise
    build: { context: .., dockerfile: deploy/Dockerfile }
    command: [coordinator, --listen, "0.0.0.0:8080"]
    ports: ["127.0.0.1:8080:8080"]
    restart: unless-stopped

  worker:
    <<: *partwise
    command: [worker]
    restart: unless-stopped
    deploy: { replicas: 2 }

  # The command line; started only by `docker compose run`.
  partwise:
    <<: *partwise
    profiles: [cli]

volumes:
  postgres:
