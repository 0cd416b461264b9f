"""`densa predict`: assess DICOM files with a model bundle."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agent.cli.file_options import AdmitOption, PathsArgument, open_decoders, suggest_admit
from agent.cli.options import JsonOption
from agent.terminal import print_json, print_table, say, warn

if TYPE_CHECKING:
    from birads.result import Result

app = typer.Typer()


class BackendOption(StrEnum):
    AUTO = "auto"
    CPU = "onnxruntime-cpu"
    CUDA = "onnxruntime-cuda"
    TENSORRT_FP32 = "tensorrt-fp32"
    TENSORRT_FP16 = "tensorrt-fp16"


@app.command()
def predict(
    paths: PathsArgument,
    model: Annotated[Path, typer.Option(metavar="BUNDLE", help="A model bundle's folder.")],
    backend: Annotated[
        BackendOption, typer.Option(help="The backend that runs the model.")
    ] = BackendOption.AUTO,
    admit: AdmitOption = None,
    *,
    as_json: JsonOption = False,
) -> None:
    """Assess the studies in these files. It needs no site."""
    from agent.pipeline.predict import predict_files
    from dicom_bridge.folders import find_dicom_files
    from inference.bundle import Bundle
    from inference.model import Model

    bundle = Bundle.read(model)
    files = find_dicom_files(paths)
    with open_decoders(admit) as decoders:
        predictions = predict_files(files, Model(bundle, backend.value), decoders)
    for file, reason in predictions.unreadable.items():
        warn(f"{file}: {reason.sentence}")
    if as_json:
        print_json(predictions.results)
    elif predictions.results:
        header = ("Study", "Accession", "Images", "Density", "Score", "Detail")
        print_table(header, map(_result_row, predictions.results))
        say(bundle.manifest.notice)
        suggest_admit(image.reason for each in predictions.results for image in each.images)
    raise typer.Exit(1 if predictions.unreadable else 0)


def _result_row(result: "Result") -> tuple[str | None, ...]:
    from birads.header import ImageKind
    from birads.result import kinds_used, study_advice

    used = f"{sum(image.used for image in result.images)} of {len(result.images)}"
    if (kinds := kinds_used(result.images)) and kinds != [ImageKind.TRUE_2D]:
        used += f" ({', '.join(each.display_name for each in kinds)})"
    density = str(result.density or "not assessed")
    if result.borderline:
        density += " (borderline)"
    if result.few_views:
        density += " (few views)"
    score = None if result.score is None else f"{result.score:.2f}"
    if result.probabilities:
        detail = " ".join(f"{name}={share:.2f}" for name, share in result.probabilities.items())
    else:
        reasons = sorted({image.detail for image in result.images if image.detail})
        detail = study_advice(result) or " ".join(reasons)
    return result.study_instance_uid, result.accession_number, used, density, score, detail
