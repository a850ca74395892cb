# A coordinator and three sites on one Docker host. docs/deployment.md says how to use it.
name: fl-fair

x-common: &common
  image: fl-fair:local
  pull_policy: never
  init: true
  restart: on-failure
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-site: &site
  <<: *common
  command: fl-fair site /site/policy.yaml
  depends_on:
    superlink:
      condition: service_healthy

services:
  superlink:
    <<: *common
    build:
      context: ..
      dockerfile: docker/Dockerfile
    command: fl-fair coordinator /runs/study --address superlink:8000
    healthcheck:
      test: [CMD, python, -c, 'import socket; socket.create_connection(("127.0.0.1", 8000))']
      interval: 5s
      retries: 24
    volumes:
      - runs:/runs

  site-a:
    <<: *site
    volumes:
      - ${SITES:?set SITES to the folder of the sites' folders}/site-a:/site:ro
      - site-a:/home/fair

  site-b:
    <<: *site
    volumes:
      - ${SITES:?set SITES to the folder of the sites' folders}/site-b:/site:ro
      - site-b:/home/fair

  site-c:
    <<: *site
    volumes:
      - ${SITES:?set SITES to the folder of the sites' folders}/site-c:/site:ro
      - site-c:/home/fair

volumes:
  runs:
  site-a:
  site-b:
  site-c:

# No port is published, and the network has no way out.
networks:
  default:
    internal: true
