# Adds the DICOM receiver to compose.yaml. Received scans are in its volume `home`.
#   export SRRL_DICOM_ALLOW=CT1@10.1.2.3 SRRL_DICOM_ADDRESS=10.1.2.50
#   docker compose -f docker/compose.yaml -f docker/compose.receiver.yaml up --build
services:
  srrl:
    command:
      - --dicom-port=11112
      - --dicom-host=0.0.0.0
      - --dicom-allow=${SRRL_DICOM_ALLOW:?set SRRL_DICOM_ALLOW to the sender, as TITLE@ADDRESS}
    ports:
      - ${SRRL_DICOM_ADDRESS:-127.0.0.1}:11112:11112
