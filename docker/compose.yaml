# SRRL with an Orthanc archive. Both secrets are required:
#   export SRRL_TOKEN=$(openssl rand -hex 32) ORTHANC_PASSWORD=$(openssl rand -hex 32)
#   docker compose -f docker/compose.yaml up --build
name: srrl

services:
  srrl:
    build:
      context: ..
      dockerfile: docker/Dockerfile
      target: cpu
    environment:
      SRRL_TOKEN: ${SRRL_TOKEN:?set SRRL_TOKEN to a long random string}
      SRRL_STUDIES: http://orthanc:8042/dicom-web
      SRRL_ARCHIVE_USER: srrl
      SRRL_ARCHIVE_PASSWORD: ${ORTHANC_PASSWORD:?set ORTHANC_PASSWORD to a long random string}
    ports:
      - 127.0.0.1:8000:8000
    read_only: true
    volumes:
      - home:/home/srrl
      - /tmp
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 70s
    restart: unless-stopped
    depends_on: [orthanc]

  orthanc:
    image: orthancteam/orthanc:24.12.0
    environment:
      DICOM_WEB_PLUGIN_ENABLED: "true"
      ORTHANC__AUTHENTICATION_ENABLED: "true"
      ORTHANC__DICOM_SERVER_ENABLED: "false"
      ORTHANC__REGISTERED_USERS: '{"srrl": "${ORTHANC_PASSWORD:?set ORTHANC_PASSWORD to a long random string}"}'
    ports:
      - 127.0.0.1:8042:8042
    volumes:
      - archive:/var/lib/orthanc/db
    restart: unless-stopped

volumes:
  archive:
  home:
