# A SuperLink and three sites on one Docker host. docs/deployment.md says how to use it.
name: fl-fair

x-common: &common
  image: fl-fair:local
  pull_policy: never
  init: true  # reaps the process that Flower starts for each message
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-client: &client
  <<: *common
  depends_on:
    superlink:
      condition: service_healthy

services:
  superlink:
    <<: *common
    build:
      context: ..
      dockerfile: docker/Dockerfile
    command: >-
      flower-superlink --insecure --host 0.0.0.0 --port 8000
      --disable-runtime-dependency-installation
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request as web; web.build_opener(web.ProxyHandler({})).open("http://127.0.0.1:8000/health")
      interval: 5s
      retries: 24
    volumes:
      - runs:/runs

  site-a:
    <<: *client
    command: >-
      flower-supernode --insecure --superlink superlink:8000 --port 9094
      --node-config 'data-path="/data/site-a.csv"'
    volumes:
      - type: bind
        source: ${SITES:?set SITES to the folder of the sites' files}/site-a.csv
        target: /data/site-a.csv
        read_only: true
        bind: {create_host_path: false}

  site-b:
    <<: *client
    command: >-
      flower-supernode --insecure --superlink superlink:8000 --port 9094
      --node-config 'data-path="/data/site-b.csv"'
    volumes:
      - type: bind
        source: ${SITES:?set SITES to the folder of the sites' files}/site-b.csv
        target: /data/site-b.csv
        read_only: true
        bind: {create_host_path: false}

  site-c:
    <<: *client
    command: >-
      flower-supernode --insecure --superlink superlink:8000 --port 9094
      --node-config 'data-path="/data/site-c.csv"'
    volumes:
      - type: bind
        source: ${SITES:?set SITES to the folder of the sites' files}/site-c.csv
        target: /data/site-c.csv
        read_only: true
        bind: {create_host_path: false}

  submit:
    <<: *client
    profiles: [submit]
    entrypoint: flwr run /app compose --stream --run-config nodes=3

volumes:
  runs:

# There is no TLS here, so no port is published and the network has no way out.
networks:
  default:
    internal: true
