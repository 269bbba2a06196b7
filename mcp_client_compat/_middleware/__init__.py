"""The transport-independent core: listing caches, call routing and change tracking for one server.

Terms used in this package:

- The host is the application that sends requests, and a frontend is the entry point through which it sends them.
- A listing is all pages of one list request, such as `tools/list`.
- A catalog is a listing with the settings applied: the definitions that the host sees (the "offered" ones), and
  the route for each name, which is the server's tool that a call reaches and the adapter that rewrites it.
- A primitive type is one of tools, prompts, resources and resource templates.
- The upstream is the connection to the server, and a call is a request for one tool, prompt or resource.
- A custom `_meta` is a request's `_meta` with items that could affect the response, such as a user's identity.
- A family is all versions of one tool, and a notice is a server's statement that something is deprecated.
"""
