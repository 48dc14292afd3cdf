"""Numbers in words, the same in findings and in every report format."""

_UNITS = ("KiB", "MiB", "GiB", "TiB", "PiB", "EiB")


def plural(count: int, noun: str, nouns: str | None = None) -> str:
    """Such as "1 queue" or "5,000 packets". `nouns` is for a plural that does not just add an s."""
    return f"{count:,} {noun if count == 1 else nouns or noun + 's'}"


def size(count: int) -> str:
    """A number of bytes, such as "12 bytes", "4 KiB" or "1.5 GiB". A decimal point means rounded."""
    power = min((abs(count).bit_length() - 1) // 10, len(_UNITS))
    if power < 1:
        return plural(count, "byte")
    whole, rest = divmod(count, 1024**power)
    return f"{count / 1024**power:.1f} {_UNITS[power - 1]}" if rest else f"{whole} {_UNITS[power - 1]}"
