# The node, Prefect on PostgreSQL, and an Orthanc that forwards what it gets. Only loopback ports are published.
#   QA_PASSWORD=letters-and-digits docker compose -f deploy/compose.yaml up --build
name: qa-node

x-node-image: &node-image
  # It has no `image` name: Compose cannot build two services under one tag, so it names each build after its service.
  build: { context: .., dockerfile: deploy/Dockerfile }
  restart: unless-stopped
  init: true

services:
  node:
    <<: *node-image
    environment:
      QA_NODE_HOST: 0.0.0.0
      QA_NODE_ALLOW: ORTHANC@172.29.41.0/24
      QA_NODE_FORWARD: ORTHANC@orthanc:4242
      QA_NODE_HTTP_HOST: 0.0.0.0
      QA_NODE_RETENTION_DAYS: "14"
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_API_AUTH_STRING: admin:${QA_PASSWORD:?set QA_PASSWORD}
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["node:/data"]
    stop_grace_period: 90s

  prefect:
    <<: *node-image
    entrypoint: ["prefect", "server", "start", "--host", "0.0.0.0"]
    environment:
      DO_NOT_TRACK: "1"
      PREFECT_SERVER_ANALYTICS_ENABLED: "false"
      PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT: "false"
      PREFECT_SERVER_API_AUTH_STRING: admin:${QA_PASSWORD}
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${QA_PASSWORD}@postgres/prefect
      PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED: events,flow_runs
      PREFECT_SERVER_SERVICES_DB_VACUUM_RETENTION_PERIOD: "1209600" # runs are kept for 14 days
      PREFECT_UI_API_URL: /api
      PREFECT_UI_STATIC_DIRECTORY: /tmp/prefect-ui
    ports: ["127.0.0.1:4200:4200"]
    healthcheck:
      test: ["CMD", "python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:4200/api/health')"]
    depends_on:
      postgres: { condition: service_healthy }

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${QA_PASSWORD}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: ["CMD", "pg_isready", "-h", "127.0.0.1", "-U", "prefect"]
      interval: 5s

  orthanc:
    image: jodogne/orthanc:1.12.6
    restart: unless-stopped
    command: ["/etc/qa-node/orthanc.json"]
    environment:
      TCP_NODELAY: "1"
      QA_NODE_ADDRESS: node
      QA_PASSWORD: ${QA_PASSWORD}
      ORTHANC_STORAGE: /var/lib/orthanc/db
    ports: ["127.0.0.1:4242:4242", "127.0.0.1:8042:8042"]
    volumes: ["./orthanc:/etc/qa-node:ro", "orthanc:/var/lib/orthanc/db"]

networks:
  default:
    ipam:
      config: [{ subnet: 172.29.41.0/24 }]

volumes: { node: {}, postgres: {}, orthanc: {} }
