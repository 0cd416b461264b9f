"""Dependencies of the REST routes: the site, and a bearer token with the required scope."""

from typing import Annotated, Any

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from agent.home.site import Site
from agent.web.problems import UnauthorisedError
from birads.errors import RefusedError
from enrollment.scopes import DEFAULT_SCOPES, TokenScope
from enrollment.throttle import AuthThrottle
from enrollment.tokens import ApiToken, TokenStore
from store.audit import AuditLog, BufferedAuditLog

_MAX_FAILED_ATTEMPTS = 30

_bearer = HTTPBearer(auto_error=False, description="A token from `densa token create`.")


class TokenCheck:
    """What `require_scope` needs, which an application keeps as ``state.token_check``."""

    def __init__(self, tokens: TokenStore, audit: AuditLog | BufferedAuditLog) -> None:
        self.tokens = tokens
        self.audit = audit
        self.throttle = AuthThrottle(_MAX_FAILED_ATTEMPTS)


async def _site(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


CurrentSite = Annotated[Site, Depends(_site)]


def client_address(request: Request) -> str:
    return request.client.host if request.client else ""


def require_scope(scope: TokenScope) -> Any:
    option = "" if scope in DEFAULT_SCOPES else f" --scope {scope}"
    command = f"`densa token create NAME{option}`"

    def authenticate(
        request: Request,
        bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)],
    ) -> ApiToken:
        if bearer is None:
            raise UnauthorisedError(
                "The request has no token.",
                f"Send `Authorization: Bearer TOKEN`, with a token from {command}.",
            )
        check: TokenCheck = request.app.state.token_check
        throttle = check.throttle
        address = client_address(request)
        is_new_attempt = throttle.attempt(address, bearer.credentials)
        token = check.tokens.authenticate(bearer.credentials)
        if token is None:
            if is_new_attempt:
                check.audit.record("token_refused", address=address)
            raise UnauthorisedError(
                "The token is unknown, expired or revoked.",
                f"Get a new one with {command}.",
            )
        throttle.mark_verified(address, bearer.credentials)
        if scope not in token.scopes:
            raise RefusedError(
                f"The token lacks the scope {scope}.",
                f"Get one with `densa token create NAME --scope {scope}`.",
            )
        return token

    return Depends(authenticate)
