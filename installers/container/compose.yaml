# A site beside an Orthanc, which routes mammograms to it and stores its results.
# docs/containers.md has the steps. Ports are published to this host only.
name: densa

x-restricted: &restricted
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  logging:
    driver: json-file
    options: {max-size: 50m, max-file: "5"}

x-densa: &densa
  <<: *restricted
  build: {context: ../.., dockerfile: Containerfile}
  environment:
    TZ: ${TZ:-UTC}
  stop_grace_period: 50s
  ulimits:
    nofile: 16384

services:
  densa:
    <<: *densa
    hostname: densa
    ports: ["127.0.0.1:8104:8104"]
    volumes:
      - site:/var/lib/densa
      - ./site:/etc/densa:ro,z

  orthanc:
    <<: *restricted
    build: {context: orthanc, dockerfile: Containerfile}
    depends_on:
      densa: {condition: service_healthy}
    environment:
      ORTHANC_PASSWORD: ${ORTHANC_PASSWORD:?Write ORTHANC_PASSWORD=... into the file .env}
    ports: ["127.0.0.1:4242:4242", "127.0.0.1:8042:8042"]
    tmpfs: [/tmp]
    volumes:
      - orthanc:/var/lib/orthanc
      - ./orthanc:/etc/orthanc:ro,z

  # Only with `--profile coordinator`.
  coordinator:
    <<: *densa
    profiles: [coordinator]
    hostname: coordinator
    ports: ["127.0.0.1:8105:8105"]
    volumes:
      - coordinator:/var/lib/densa
      - ./coordinator:/etc/densa:ro,z

volumes:
  site:
  orthanc:
  coordinator:
