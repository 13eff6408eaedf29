"""AE titles, destinations and senders, as an administrator writes them."""

import ipaddress
import re
from typing import NamedTuple, Self

ANY = "any"


def ae_title(text: str) -> str:
    """Returns an AE title without its padding. Raises ValueError if it is not valid."""
    if not re.fullmatch(r"[ -\[\]-~]{1,16}", text.strip()):
        raise ValueError(f"{text!r} is not an AE title: 1 to 16 ASCII characters, no backslash")
    return text.strip()


def is_loopback(host: str) -> bool:
    """Returns whether only this machine can reach `host`."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Peer(NamedTuple):
    """A DICOM node that qa-node calls."""

    ae_title: str
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads AET@HOST:PORT. Raises ValueError for anything else."""
        match = re.fullmatch(r"(.+)@\[?([^\s@\[\]]+)\]?:(\d{1,5})", text.strip())
        if not match or not 0 < int(match[3]) < 65536:
            raise ValueError(f"{text!r} is not AET@HOST:PORT, as in PACS@192.0.2.7:104")
        return cls(ae_title(match[1]), match[2], int(match[3]))


class Sender(NamedTuple):
    """An AE title that may connect, and the addresses that it may connect from."""

    ae_title: str
    network: ipaddress.IPv4Network | ipaddress.IPv6Network

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads AET@ADDRESS, where the address may be a network. Raises ValueError for anything else."""
        title, _, address = text.strip().rpartition("@")
        try:
            return cls(ae_title(title), ipaddress.ip_network(address, strict=False))
        except ValueError:
            raise ValueError(
                f"{text!r} is not AET@ADDRESS, as in MR1@192.0.2.7 or PACS@192.0.2.0/24, nor {ANY!r}"
            ) from None

    def admits(self, title: str, address: str) -> bool:
        """Returns whether a caller with this AE title and IP address is this sender."""
        ip = ipaddress.ip_address(address)
        return title.strip() == self.ae_title and (getattr(ip, "ipv4_mapped", None) or ip) in self.network
