"""ASGI middleware: access control and monitoring."""
