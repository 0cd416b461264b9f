"""Create, list and revoke bearer tokens for the REST API, or for a coordinator's metrics."""

from typing import Annotated

import typer

from agent.cli.options import HomeOption, JsonOption, open_home
from agent.terminal import print_json, print_table, say
from birads.errors import InputError
from enrollment.scopes import DEFAULT_SCOPES, TokenScope

app = typer.Typer(no_args_is_help=True)


@app.command()
def create(
    name: str,
    home: HomeOption,
    scope: Annotated[
        list[TokenScope] | None,
        typer.Option(help="What the token may do. Repeatable. Default: all but store."),
    ] = None,
    days: Annotated[
        int | None,
        typer.Option(min=1, max=3650, metavar="N", help="Days until it expires. Default: never."),
    ] = None,
) -> None:
    """Print a new token. It cannot be shown again."""
    from agent.home.site import Site

    opened = open_home(home)
    offered = list(TokenScope) if isinstance(opened, Site) else [TokenScope.METRICS]
    default = [each for each in offered if each in DEFAULT_SCOPES]
    if unknown := [each for each in scope or () if each not in offered]:
        raise InputError(f"A coordinator has no scope {unknown[0]}.", "Use --scope metrics.")
    say(opened.tokens.create(name, scope or default, days))


@app.command("list")
def list_(home: HomeOption, *, as_json: JsonOption = False) -> None:
    """List the tokens that have not been revoked."""
    tokens = open_home(home).tokens.all()
    if as_json:
        print_json(tokens)
    else:
        rows = (
            (token.name, " ".join(token.scopes), token.created_at, token.expires_at)
            for token in tokens
        )
        print_table(("Name", "Scopes", "Created", "Expires"), rows)


@app.command()
def revoke(name: str, home: HomeOption) -> None:
    """Revoke a token, with immediate effect."""
    open_home(home).tokens.revoke(name)
    say(f"Revoked the token {name}.")
