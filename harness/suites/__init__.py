"""The bundled suites. They use only the public API, so each is an example of what a user can write."""
