"""How often a study keeps its category when the same pictures are stored in other ways."""

import argparse
from pathlib import Path

from benchmarks.product import predict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("folders", type=Path, nargs="+", help="the same studies, once per encoding")
    arguments = parser.parse_args()
    answers = [predict(arguments.bundle, [folder]) for folder in arguments.folders]
    studies = answers[0]
    same = sum(
        density is not None and all(other.get(accession) == density for other in answers)
        for accession, density in studies.items()
    )
    print(f"{same} of {len(studies)} studies ({same / len(studies):.1%}) have one category in all")


if __name__ == "__main__":
    main()
