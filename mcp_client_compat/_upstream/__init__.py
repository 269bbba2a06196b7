"""Connections to a server: transports, protocol negotiation and reconnection.

Terms used in this package:

- The host is the application on the client side.
- A modern protocol version (2026-07-28 or later) starts with `server/discover`, and a legacy one with `initialize`.
- The handshake is either of those exchanges, and the probe is the `server/discover` request.
- The envelope is the `_meta` fields in each modern request: the host's protocol version, capabilities and client info.
- An internal request is one that the middleware originates, as opposed to one that it forwards for the host.
"""
