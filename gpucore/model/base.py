"""Types that all records share."""

from typing import Literal

from msgspec import Struct

# How a fact is known: read with debug information, recognised by structure, or inferred.
KnownBy = Literal["debug_info", "structure", "inferred"]
Condition = Literal["EQ", "NE", "LT", "GTE"]
CONDITIONS: tuple[Condition, ...] = ("EQ", "NE", "LT", "GTE")  # in the order of hsa_signal_condition_t
PacketState = Literal["pending", "consumed", "unknown"]


class Address(int):
    """An address, handle or register value: an integer that prints, and goes into JSON, in hex."""

    __slots__ = ()

    def __repr__(self) -> str:
        return hex(self)


class Gap(Struct, frozen=True):
    """Something that could not be read."""

    kind: str
    what: str
    why: str
    remedy: str


def holds(value: int, condition: Condition, compare_value: int) -> bool:
    match condition:
        case "EQ":
            return value == compare_value
        case "NE":
            return value != compare_value
        case "LT":
            return value < compare_value
        case "GTE":
            return value >= compare_value
