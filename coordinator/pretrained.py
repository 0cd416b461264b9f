"""ImageNet weights. Only the coordinator fetches them, and sites get them with each task."""

import logging
from pathlib import Path

import safetensors.numpy

from birads.errors import DensaError, InputError, LimitError
from federation.arrays import Arrays
from federation.job import Architecture
from federation.protocol import MAX_ARRAY_BYTES
from store import files

REPOSITORIES: dict[Architecture, str] = {
    "resnet18": "timm/resnet18.a1_in1k",
    "resnet50": "timm/resnet50.a1_in1k",
}
_FILE = "model.safetensors"


class Pretrained:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def load(self, architecture: Architecture) -> Arrays:
        if not self._path(architecture).exists():
            self.add(architecture)
        return _read(self._path(architecture))

    def add(self, architecture: Architecture, file: Path | None = None) -> None:
        """Keep the weights from a file, or else from Hugging Face, once they prove to fit."""
        source = file or _download(architecture)
        from federation.network import DensityNetwork  # a failed download need not wait for torch

        DensityNetwork(architecture, stages=4).load_backbone(_read(source))
        self._folder.mkdir(exist_ok=True)
        files.write(self._path(architecture), source.read_bytes())

    def _path(self, architecture: Architecture) -> Path:
        return self._folder / f"{architecture}.safetensors"


def _download(architecture: Architecture) -> Path:
    from huggingface_hub import hf_hub_download

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    repository = REPOSITORIES[architecture]
    try:
        return Path(hf_hub_download(repository, _FILE))
    except Exception as error:  # its errors come from several libraries
        raise DensaError(
            f"The ImageNet weights {repository} cannot be downloaded from Hugging Face "
            f"({type(error).__name__}).",
            f"Check the network and HTTPS_PROXY. Or fetch its {_FILE} on another host, and give "
            "it to `densa coordinator weights --file FILE` or `densa demo --weights FILE`.",
        ) from None


def _read(path: Path) -> Arrays:
    if path.stat().st_size > MAX_ARRAY_BYTES:
        raise LimitError(f"{path} is larger than {MAX_ARRAY_BYTES >> 20} MB.", "Check the path.")
    try:
        return safetensors.numpy.load(path.read_bytes())
    except (safetensors.SafetensorError, KeyError):
        raise InputError(
            f"{path} is not a safetensors file of float32 weights.",
            f"Fetch the published {_FILE} again, and give it to `densa coordinator weights`.",
        ) from None
