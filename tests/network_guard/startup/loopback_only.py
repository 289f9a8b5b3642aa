"""The audit hook that refuses sockets beyond loopback. Each process of the suite loads it."""

import ipaddress
import os
import sys

# With this prefix it also reaches the harness's workers, whose environment is filtered.
LOG_VARIABLE = "HARNESS_TEST_NETWORK_LOG"
_TAKES_AN_ADDRESS = ("socket.connect", "socket.sendto", "socket.sendmsg")
_TAKES_A_HOST = ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr")
_EVENTS = frozenset((*_TAKES_AN_ADDRESS, *_TAKES_A_HOST))


def forbidden_host(event, arguments):
    """The host that an audit event would reach, if that is not this machine."""
    if event in _TAKES_A_HOST:
        host = arguments[0]
    elif event in _TAKES_AN_ADDRESS and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return None
    host = host.decode() if isinstance(host, bytes) else host
    if not isinstance(host, str) or host in ("", "localhost"):
        return None
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host
    return None if (getattr(address, "ipv4_mapped", None) or address).is_loopback else host


def install():
    inherited = os.environ.get(LOG_VARIABLE)

    def hook(event, arguments):
        if event in _EVENTS and (host := forbidden_host(event, arguments)):
            # A pytest-xdist worker inherits one log, and then starts its own.
            if log := os.environ.get(LOG_VARIABLE, inherited):
                with open(log, "a") as file:  # noqa: PTH123, as pathlib would slow every start
                    file.write(f"{event} {host} in {' '.join(sys.orig_argv)!r}\n")
            raise PermissionError(f"the tests may not reach {host}")

    sys.addaudithook(hook)
