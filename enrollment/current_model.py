"""How an enrolled site asks its coordinator for the federation's current model."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, Self

import httpx
from pydantic import Field

from birads.errors import DensaError, LimitError, RefusedError
from birads.value import Value
from enrollment import keys
from enrollment.joining import trusting
from enrollment.membership import Membership

ROUTE = "/v1/model"
SIGNED = b"densa: the current model"

_MAX_OFFER_BYTES = 1024
_TIMEOUT_SECONDS = 60


class Claim(Value):
    """``proof`` is SIGNED, signed with the key. Only the coordinator sees it, and it opens
    nothing but the model, so it needs no time or nonce."""

    format: Literal[1] = 1
    public_key: str = Field(max_length=1000)
    proof: str = Field(max_length=500)


class Offer(Value):
    """Both are None until a job has made a model."""

    format: Literal[1] = 1
    id: str | None = Field(None, pattern=r"^[0-9a-f]{16}$")
    job: str | None = Field(None, pattern=r"^[0-9a-f]{12}$")


class CurrentModel:
    def __init__(self, membership: Membership, folder: Path) -> None:
        key = keys.load_key(folder / membership.key_file)
        self._claim = Claim(public_key=keys.public_pem(key), proof=keys.sign(key, SIGNED))
        self._address = membership.address
        self._client = httpx.Client(verify=trusting(membership.authority), timeout=_TIMEOUT_SECONDS)

    def offer(self) -> Offer:
        try:
            return Offer.model_validate_json(self._get(ROUTE, _MAX_OFFER_BYTES))
        except ValueError:
            raise _unexpected("The coordinator's answer is no offer of a model.") from None

    def file(self, model_id: str, name: str, limit: int) -> bytes:
        return self._get(f"{ROUTE}/{model_id}/{name}", limit)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def _get(self, route: str, limit: int) -> bytes:
        content = bytearray()
        with self._asking(route) as response:
            for chunk in response.iter_raw():
                content += chunk
                if len(content) > limit:
                    raise LimitError(
                        f"The coordinator sends more than {limit:,} bytes.", "Tell its operator."
                    )
        return bytes(content)

    @contextmanager
    def _asking(self, route: str) -> Iterator[httpx.Response]:
        url, plain = f"https://{self._address}{route}", {"Accept-Encoding": "identity"}
        try:
            with self._client.stream(
                "POST", url, json=self._claim.model_dump(), headers=plain
            ) as response:
                if response.status_code == httpx.codes.FORBIDDEN:
                    raise RefusedError(
                        "The coordinator does not know this site, or has revoked it.",
                        "Ask its operator for a new invitation.",
                    )
                if response.status_code != httpx.codes.OK:
                    raise _unexpected(
                        f"The coordinator answered with status {response.status_code}."
                    )
                yield response
        except httpx.HTTPError as error:
            raise DensaError(
                f"There is no trusted connection to the coordinator at {self._address} ({error}).",
                "Check that it runs and that the firewall lets this host reach it.",
            ) from None


def _unexpected(problem: str) -> DensaError:
    return DensaError(problem, "Try again, and check that both ends run the same release of Densa.")
