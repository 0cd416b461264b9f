"""The route of the feed of changes."""

from typing import Annotated

from fastapi import APIRouter, Query

from agent.results.change_feed import DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE, ChangePage, read_changes
from agent.web.authentication import CurrentSite
from agent.web.studies import ReadToken

router = APIRouter()


@router.get("/v1/changes")
def get_changes(
    site: CurrentSite,
    token: ReadToken,
    cursor: Annotated[
        str | None,
        Query(
            max_length=64,
            description="The last page's. `now` skips the past. Without one, every study comes.",
        ),
    ] = None,
    limit: Annotated[
        int, Query(ge=1, le=MAX_PAGE_SIZE, description="The most changes on a page.")
    ] = DEFAULT_PAGE_SIZE,
) -> ChangePage:
    """List the studies whose result or label has changed, in the order of the changes.

    The results count as shown. After a restore, a cursor that is newer than the backup gets 410.
    """
    return read_changes(site, cursor, limit, token.reader)
