"""The image's health check: python health.py PORT. Tries HTTP, then HTTPS."""

import ssl
import sys
from http.client import HTTPConnection, HTTPException, HTTPSConnection

HOST, PORT, TIMEOUT_SECONDS = "127.0.0.1", int(sys.argv[1]), 5

# The certificate names the public host, and this request goes to loopback.
tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
tls_context.check_hostname = False
tls_context.verify_mode = ssl.CERT_NONE

for connection in (
    HTTPConnection(HOST, PORT, TIMEOUT_SECONDS),
    HTTPSConnection(HOST, PORT, timeout=TIMEOUT_SECONDS, context=tls_context),
):
    try:
        connection.request("GET", "/health")
        sys.exit(connection.getresponse().status != 200)
    except OSError, HTTPException:
        continue
sys.exit(f"No response from {HOST}:{PORT} over HTTP or HTTPS.")
