from tests.server.conftest import client, serve, studies, temporary_directory

__all__ = ["client", "serve", "studies", "temporary_directory"]
