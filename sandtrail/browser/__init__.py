"""A browser in the sandbox, driven from outside through the DevTools protocol.

`pipe` carries the protocol over the recorder's connection, and `devtools` shares it between our
own commands and the clients of the `endpoint`. `recognition` tells which of a client's commands
begin an action, and `actions` records each. `driver` makes actions itself, for the MCP server.
"""
