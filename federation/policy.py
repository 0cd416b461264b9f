"""A site's rules for what may leave."""

from pydantic import Field

from birads.value import Value


class Policy(Value):
    min_cohort: int = Field(
        30, ge=1, description="Nothing computed from fewer patients than this leaves the site."
    )
