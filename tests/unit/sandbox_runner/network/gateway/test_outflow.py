import asyncio
import gzip
import random

import pytest

from sandtrail.options.network_policy import Refusal
from sandtrail_runner.network.gateway.outflow import Outflow, RefusedError

SECRET = b"Zq8madeUp7Hk2Lw9Xv4Tb"


class Rules:
    async def check(self, data):
        return Refusal("a secret") if SECRET in data else None


async def carry(data, random, passed):
    outflow = Outflow(Rules())
    while data:
        size = random.choice([3, 11, 9000, 300_000])
        outflow.unseen, data = data[:size], data[size:]
        passed += await outflow.release(expects_more=bool(data))


@pytest.mark.parametrize("seed", range(20))
def test_bytes_pass_unchanged_and_no_part_of_a_secret_does(seed):
    chance = random.Random(seed)
    body, passed = chance.randbytes(chance.randrange(40_000)), bytearray()
    asyncio.run(carry(body, chance, passed))
    assert passed == body
    with pytest.raises(RefusedError):
        asyncio.run(carry(body + SECRET + body, chance, passed := bytearray()))
    assert body.startswith(passed)
    with pytest.raises(RefusedError):
        asyncio.run(carry(gzip.compress(bytes(2_000_000) + SECRET + body), chance, bytearray()))
