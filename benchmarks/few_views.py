"""How far the score from fewer views lies from that of all four, and what widening does."""

import argparse
from collections import defaultdict
from itertools import combinations
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from birads.calibration import Floats
from birads.density import Density
from birads.few_views import USUAL_VIEWS, widen
from birads.result import ImageResult, Result
from birads.study_aggregation import breast_means, breast_score, denser_breast, median_category
from ris_bridge.exports.reader import read_export


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the output of `densa predict --json`")
    parser.add_argument("labels", type=Path, nargs="+", help="exports with the studies' labels")
    arguments = parser.parse_args()
    labels = {
        key: each for file in arguments.labels for key, each in read_export(file).labels.items()
    }
    rows = defaultdict(list)
    for result in TypeAdapter(list[Result]).validate_json(arguments.results.read_bytes()):
        views = {(each.laterality, each.view): each for each in result.images if each.used}
        if len(views) < USUAL_VIEWS or result.accession_number not in labels:
            continue
        whole, grade = (
            _distribution([*views.values()]),
            Density(labels[result.accession_number]).grade,
        )
        for count in range(1, USUAL_VIEWS + 1):
            for images in combinations(views.values(), count):
                part = _distribution([*images])
                distance = breast_score(part) - breast_score(whole)
                differs = median_category(part) is not median_category(whole)
                losses = (-np.log(each[grade]) for each in (part, widen(part, count)))
                rows[count].append((distance**2, differs, *losses))
    print(f"{len(rows[USUAL_VIEWS])} studies\nViews  Distance  Other category  Log loss  Widened")
    for count, found in sorted(rows.items()):
        squared, share, plain, widened = np.mean(found, axis=0)
        print(f"{count:5}  {np.sqrt(squared):8.3f}  {share:14.1%}  {plain:8.3f}  {widened:7.3f}")


def _distribution(images: list[ImageResult]) -> Floats:
    values = np.array([[*(each.probabilities or {}).values()] for each in images])
    return denser_breast(breast_means(values, [each.laterality or "L" for each in images]))


if __name__ == "__main__":
    main()
