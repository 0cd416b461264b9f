"""`densa model export`: write a model for use outside Densa."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from agent.cli.options import OptionalHomeOption, ServingId, open_site
from agent.terminal import format_bytes, say
from birads.errors import InputError, RefusedError

app = typer.Typer()


class ExportFormat(StrEnum):
    ONNX = "onnx"
    ENGINE = "engine"
    BUNDLE = "bundle"


class ExportPrecision(StrEnum):
    FP32 = "fp32"
    FP16 = "fp16"
    INT8 = "int8"


@app.command()
def export(
    out: Annotated[
        Path, typer.Option(metavar="PATH", help="The file to create, or the folder for a bundle.")
    ],
    model: ServingId = None,
    kind: Annotated[
        ExportFormat, typer.Option("--format", help="An engine is a TensorRT engine.")
    ] = ExportFormat.ONNX,
    precision: Annotated[
        ExportPrecision, typer.Option(help="int8 is available only for ONNX.")
    ] = ExportPrecision.FP32,
    folder: Annotated[
        Path | None,
        typer.Option(
            "--model", metavar="BUNDLE", help="Export this bundle instead of a site's model."
        ),
    ] = None,
    device: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Use the head that `model adapt` printed by this name."),
    ] = None,
    home: OptionalHomeOption = None,
) -> None:
    """Write a model as ONNX, as a TensorRT engine, or as a whole bundle."""
    from agent.models.loading import ensure_int8_graph
    from inference.bundle import Bundle
    from inference.export import export_graph, export_metadata, required_runtime, with_local_head
    from store import files

    metadata_path = out.with_name(f"{out.name}.json")
    _check_export_options(kind, precision, out, metadata_path)
    if folder and not model and precision is not ExportPrecision.INT8:
        site, bundle = None, Bundle.read(folder)
    elif home and not folder:
        site = open_site(home)
        bundle = site.models.bundle(site.models.get(model or site.models.serving_id()).id)
    else:
        raise typer.BadParameter("Give --home, or else --model without an ID and without int8.")
    if kind is ExportFormat.BUNDLE and device:
        raise typer.BadParameter("A bundle has every device's head, so leave --device out.")
    if kind is ExportFormat.BUNDLE:
        files.write_folder(out, bundle.files)
        say(f"Wrote model {bundle.manifest.id} to {out}.")
    else:
        if site and precision is ExportPrecision.INT8:
            content = with_local_head(ensure_int8_graph(site, bundle), bundle.manifest, device)
        else:
            content = export_graph(
                bundle,
                as_engine=kind is ExportFormat.ENGINE,
                half=precision is ExportPrecision.FP16,
                device=device,
            )
        out.parent.mkdir(parents=True, exist_ok=True)
        files.write(out, content)
        runtime = required_runtime(is_engine=kind is ExportFormat.ENGINE)
        metadata_path.write_bytes(export_metadata(bundle.manifest, precision, runtime, device))
        # Give it the user's usual permissions, so that other programs can read it.
        out.chmod(metadata_path.stat().st_mode)
        say(
            f"Wrote model {bundle.manifest.id} to {out}, "
            f"and its calibration to {metadata_path.name}."
        )
        say(f"It has {format_bytes(len(content))} in {precision}, for {runtime}.")
        heads = bundle.manifest.local_heads
        if heads and heads.devices and not device:
            devices = ", ".join(heads.devices)
            say(f"These devices have their own head, which --device exports: {devices}.")
    if site:
        site.audit.record(
            "model_exported", model=bundle.manifest.id, format=kind, precision=precision
        )


def _check_export_options(kind: ExportFormat, precision: ExportPrecision, *paths: Path) -> None:
    allowed = {ExportFormat.BUNDLE: ["fp32"], ExportFormat.ENGINE: ["fp32", "fp16"]}.get(
        kind, list(ExportPrecision)
    )
    if precision not in allowed:
        raise InputError(f"There is no {kind} in {precision}.", f"Choose {' or '.join(allowed)}.")
    if kind is ExportFormat.ONNX and paths[0].suffix.lower() in (".engine", ".plan", ".trt"):
        raise InputError(f"{paths[0].name} is not a name for an ONNX file.", "Add --format engine.")
    for path in paths:
        if path.exists():
            raise RefusedError(f"{path} exists, and is untouched.", "Choose another --out.")
