"""The four BI-RADS breast composition categories."""

from enum import StrEnum


class Density(StrEnum):
    """A category of the 5th edition, from fatty to extremely dense."""

    A = "a"
    B = "b"
    C = "c"
    D = "d"

    @property
    def grade(self) -> int:
        """The category as 0 to 3."""
        return "abcd".index(self.value)

    @classmethod
    def of_grade(cls, grade: int) -> "Density":
        return cls("abcd"[grade])

    @property
    def dense(self) -> bool:
        return self in (Density.C, Density.D)

    @property
    def description(self) -> str:
        """The sentence that the US FDA prescribes for a report."""
        return _DESCRIPTIONS[self]

    @property
    def singular_description(self) -> str:
        """The sentence for one breast, which the FDA's Alternative Standard 26 allows."""
        return self.description.replace("breasts are", "breast is")


GRADES = len(Density)

_DESCRIPTIONS = {
    Density.A: "The breasts are almost entirely fatty.",
    Density.B: "There are scattered areas of fibroglandular density.",
    Density.C: "The breasts are heterogeneously dense, which may obscure small masses.",
    Density.D: "The breasts are extremely dense, which lowers the sensitivity of mammography.",
}
