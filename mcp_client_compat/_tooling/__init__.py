"""The logic of the commands. It returns data, does not print, and is never imported by the runtime.

Terms used in this package:

- A host file lists the servers of an MCP host, as `mcp.json` does. Servers in the same host file are siblings.
- A snapshot is what a live server lists now, and a lock entry is what the lockfile recorded of that server.
- A finding is a change between a lock entry and a snapshot, with the source lines that it affects.
- A sample is a call from the settings whose result shape is recorded in the lockfile.
- A sample's record is what the lockfile stores of its result: the shape and, for an exact sample, a digest.
- An adapter table is the TOML table of one tool in the `adapters` setting.
- A result move is a result field whose path has changed, such as `items` to `data.items`.
- A draft is a proposed adapter for one tool. It is active if it needs no review, and otherwise commented out.
- A candidate is one of the alternative adapters in a draft.
"""
