"""A site's rules for what may leave."""

from pydantic import Field

from birads.value import Value
from enrollment.names import Name


class Policy(Value):
    min_cohort: int = Field(
        30, ge=1, description="Nothing computed from fewer patients than this leaves the site."
    )
    trains: bool = Field(True, description="Off: the site only evaluates the federation's models.")
    share_head: bool = Field(False, description="The site's own head and BatchNorm may leave.")
    share_subgroups: bool = Field(False, description="Results by race, age and device may leave.")
    min_cell: int = Field(11, ge=1, description="A subgroup of fewer patients is withheld.")
    evaluate_test: bool = Field(False, description="A challenge may score the test patients.")
    plugins: tuple[Name, ...] = Field(
        (), max_length=100, description="The installed plug-in methods that a job may use."
    )
