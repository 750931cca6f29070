"""Linear algebra over GF(2), with each vector held as the bits of an integer."""

from collections.abc import Iterable


class Span:
    """The linear span of some bit vectors, kept in echelon form."""

    def __init__(self, members: Iterable[int] = ()) -> None:
        self.rows: dict[int, int] = {}
        """The vectors of a basis, each under the position of its highest bit, its pivot."""
        for bits in members:
            self.add(bits)

    def add(self, bits: int) -> bool:
        """Add a vector, and return whether it was independent of the earlier ones."""
        while bits and (row := self.rows.get(bits.bit_length() - 1)):
            bits ^= row
        if bits:
            self.rows[bits.bit_length() - 1] = bits
        return bool(bits)

    def orthogonal(self, width: int) -> list[int]:
        """Return a basis of the vectors that share an even number of bits with every member.

        It has one vector for each of the lowest `width` bits that is no pivot. That vector has this
        bit, and otherwise only pivots.
        """
        found = [1 << free for free in range(width) if free not in self.rows]
        for pivot, row in sorted(self.rows.items()):
            found = [bits | (bits & row).bit_count() % 2 << pivot for bits in found]
        return found
