"""The link between a sandbox and its gateway."""

from typing import Final

# From the range that is reserved for benchmarks, which no real destination has.
GATEWAY_ADDRESS: Final = "198.19.255.1"
SANDBOX_ADDRESS: Final = "198.19.255.2"
PREFIX_LENGTH: Final = 30
TAP_NAME: Final = "tap0"
