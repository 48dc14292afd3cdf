"""Records to JSON and back."""

from typing import Any, TypeVar

import msgspec

from gpucore.model.base import Address

T = TypeVar("T")


def _address_from_hex(_: type, text: Any) -> Address:
    return Address(text, 16)


def encode(records: object) -> bytes:
    return msgspec.json.encode(records, enc_hook=hex)


def decode(data: bytes, kind: type[T]) -> T:
    """Raises `msgspec.DecodeError` on anything but a `kind`."""
    return msgspec.json.decode(data, type=kind, dec_hook=_address_from_hex)
