"""Says what a Redis command does, in words that leave its values out."""

import hashlib
import re
from collections.abc import Sequence
from typing import Final, NamedTuple

from sandtrail.rules.statements import MAX_TEXT_CHARS, flush_in_script

# As the server's COMMAND lists them. The first argument of these is a key.
_KEYED = """
    APPEND BITCOUNT BITFIELD BITFIELD_RO BITPOS BLMOVE BLPOP BRPOP BRPOPLPUSH BZPOPMAX BZPOPMIN
    COPY DECR DECRBY DEL DUMP EXISTS EXPIRE EXPIREAT EXPIRETIME GEOADD GEODIST GEOHASH GEOPOS
    GEORADIUS GEORADIUSBYMEMBER GEORADIUSBYMEMBER_RO GEORADIUS_RO GEOSEARCH GEOSEARCHSTORE GET
    GETBIT GETDEL GETEX GETRANGE GETSET HDEL HEXISTS HEXPIRE HGET HGETALL HGETDEL HGETEX HINCRBY
    HINCRBYFLOAT HKEYS HLEN HMGET HMSET HPERSIST HPEXPIRE HPTTL HRANDFIELD HSCAN HSET HSETEX
    HSETNX HSTRLEN HTTL HVALS INCR INCRBY INCRBYFLOAT LCS LINDEX LINSERT LLEN LMOVE LPOP LPOS
    LPUSH LPUSHX LRANGE LREM LSET LTRIM MGET MOVE MSET MSETNX PERSIST PEXPIRE PEXPIREAT
    PEXPIRETIME PFADD PFCOUNT PFMERGE PSETEX PTTL RENAME RENAMENX RESTORE RESTORE-ASKING RPOP
    RPOPLPUSH RPUSH RPUSHX SADD SCARD SDIFF SDIFFSTORE SET SETBIT SETEX SETNX SETRANGE SINTER
    SINTERSTORE SISMEMBER SMEMBERS SMISMEMBER SMOVE SORT SORT_RO SPOP SPUBLISH SRANDMEMBER SREM
    SSCAN SSUBSCRIBE STRLEN SUBSTR SUNION SUNIONSTORE SUNSUBSCRIBE TOUCH TTL TYPE UNLINK WATCH
    XACK XADD XAUTOCLAIM XCLAIM XDEL XLEN XPENDING XRANGE XREVRANGE XSETID XTRIM ZADD ZCARD ZCOUNT
    ZDIFFSTORE ZINCRBY ZINTERSTORE ZLEXCOUNT ZMSCORE ZPOPMAX ZPOPMIN ZRANDMEMBER ZRANGE
    ZRANGEBYLEX ZRANGEBYSCORE ZRANGESTORE ZRANK ZREM ZREMRANGEBYLEX ZREMRANGEBYRANK
    ZREMRANGEBYSCORE ZREVRANGE ZREVRANGEBYLEX ZREVRANGEBYSCORE ZREVRANK ZSCAN ZSCORE ZUNIONSTORE
"""
_KEYLESS = """
    ASKING AUTH BGREWRITEAOF BGSAVE BITOP BLMPOP BZMPOP DBSIZE DEBUG DISCARD ECHO EVAL EVALSHA
    EVALSHA_RO EVAL_RO EXEC FAILOVER FCALL FCALL_RO FLUSHALL FLUSHDB HELLO INFO KEYS LASTSAVE
    LMPOP LOLWUT MIGRATE MONITOR MULTI PFDEBUG PFSELFTEST PING PSUBSCRIBE PSYNC PUBLISH
    PUNSUBSCRIBE QUIT RANDOMKEY READONLY READWRITE REPLCONF REPLICAOF RESET ROLE SAVE SCAN SELECT
    SHUTDOWN SINTERCARD SLAVEOF SUBSCRIBE SWAPDB SYNC TIME UNSUBSCRIBE UNWATCH WAIT XREAD
    XREADGROUP ZDIFF ZINTER ZINTERCARD ZMPOP ZUNION
"""
_GROUPS = """
    ACL CLIENT CLUSTER COMMAND CONFIG FUNCTION LATENCY MEMORY MODULE OBJECT PUBSUB SCRIPT SLOWLOG
    XGROUP XINFO
"""
_SUBCOMMANDS = """
    ADDSLOTS ADDSLOTSRANGE BUMPEPOCH CACHING CAT CHANNELS CONSUMERS COUNT COUNT-FAILURE-REPORTS
    COUNTKEYSINSLOT CREATE CREATECONSUMER DEBUG DELCONSUMER DELETE DELSLOTS DELSLOTSRANGE DELUSER
    DESTROY DOCS DOCTOR DRYRUN DUMP ENCODING EXISTS FAILOVER FLUSH FLUSHSLOTS FORGET FREQ GENPASS
    GET GETKEYS GETKEYSANDFLAGS GETKEYSINSLOT GETNAME GETREDIR GETUSER GRAPH GROUPS HELP HISTOGRAM
    HISTORY ID IDLETIME INFO KEYSLOT KILL LATEST LEN LINKS LIST LOAD LOADEX LOG MALLOC-STATS MEET
    MYID NO-EVICT NO-TOUCH NODES NUMPAT NUMSUB PAUSE PURGE REFCOUNT REPLICAS REPLICATE REPLY RESET
    RESETSTAT RESTORE REWRITE SAVE SAVECONFIG SET SET-CONFIG-EPOCH SETID SETINFO SETNAME SETSLOT
    SETUSER SHARDCHANNELS SHARDNUMSUB SHARDS SLAVES SLOTS STATS STREAM TRACKING TRACKINGINFO
    UNBLOCK UNLOAD UNPAUSE USAGE USERS WHOAMI
"""
_KINDS: Final = {
    name: kind
    for kind, names in (("keyed", _KEYED), ("keyless", _KEYLESS), ("group", _GROUPS))
    for name in names.split()
}
_SECOND_WORDS: Final = frozenset(_SUBCOMMANDS.split())
_FLUSHES: Final = ("FLUSHALL", "FLUSHDB")
_WITH_PASSWORDS: Final = ("AUTH", "HELLO", "MIGRATE", "ACL", "CONFIG", "other")
_OF_A_MODULE: Final = re.compile(r"(JSON|FT|TS|BF|CF|CMS|TOPK|TDIGEST)\.[A-Z]{2,16}")
_FUNCTION_NAME: Final = re.compile(rb"""register_function\s*[({][^"']{0,80}["'](\w+)""")
_MAX_SCRIPTS: Final = 10_000
_MAX_KEY_BYTES: Final = 256


class Command(NamedTuple):
    operation: str
    key: str | None
    text: str  # without its values
    source: str  # with them, unless a password may be among them
    is_destructive: bool


def read_command(words: Sequence[bytes], count: int, scripts: dict[bytes, str]) -> Command | None:
    """`words` are the first of `count`. None if they are too few to judge it.

    `scripts` has those that flush, by their hash or function name, and is kept up to date.
    """
    first, second = (_text(word[:32]).upper() for word in (*words, b"", b"")[:2])
    kind, name = _KINDS.get(first), first
    if kind == "group" and second in _SECOND_WORDS:
        name = f"{first} {second}"
    elif not kind and _OF_A_MODULE.fullmatch(first):
        kind = "keyed"
    elif not kind:
        name = first = "other"  # it may be a password, typed on a line of its own
    if not words or (len(words) < count and first in ("EVAL", "SCRIPT", "FUNCTION")):
        return None
    key = _text(words[1][:_MAX_KEY_BYTES]) if kind == "keyed" and len(words) > 1 else None
    shown = name.split() if name != "other" else []
    if key is not None or (name in ("SELECT", "HELLO") and second.isdigit() and len(second) < 4):
        shown.append(second if key is None else key)
    hidden = count - len(shown)
    text = " ".join(shown + ["?"] * min(hidden, 8) + ["..."] * (hidden > 8))
    source = " ".join(_text(word[:1024]) for word in words[:64])[:MAX_TEXT_CHARS]
    flush = name if name in _FLUSHES else _flush_by_script(name, words, scripts)
    return Command(
        flush or name, key, text, text if first in _WITH_PASSWORDS else source, bool(flush)
    )


def _flush_by_script(name: str, words: Sequence[bytes], scripts: dict[bytes, str]) -> str | None:
    if len(words) < 2:
        return None
    if name in ("EVAL", "SCRIPT LOAD", "FUNCTION LOAD"):
        lua = words[1 if name == "EVAL" else -1]
        if (flush := flush_in_script(_text(lua))) and len(scripts) < _MAX_SCRIPTS:
            digest = hashlib.sha1(lua, usedforsecurity=False).hexdigest().encode()
            scripts |= dict.fromkeys((digest, *_FUNCTION_NAME.findall(lua.lower())[:100]), flush)
    elif name in ("EVALSHA", "FCALL"):
        flush = scripts.get(words[1].lower())
    else:
        return None
    given = (_text(word[:9]).upper() for word in words[2:])  # a script may run its argument
    flush = flush or next((word for word in given if word in _FLUSHES), None)
    return None if name.endswith("LOAD") else flush


def _text(word: bytes) -> str:
    return word.decode(errors="backslashreplace")
