"""Runs the named parts, or all parts except `soak`. Times are printed as p50 / p99."""

import argparse
import sys
import time
from importlib import import_module

DEFAULT_PARTS = (
    "features",
    "commands",
    "dashboard",
    "jobs",
    "cold",
    "savings",
    "tasks",
    "worktrees",
    "languages",
    "effects",
    "durable",
    "schedules",
    "extensions",
    "apply",
    "importer",
    "embeddings",
    "apps",
    "files",
    "network",
    "masking",
    "limits",
    "compilation",
    "outbox",
    "servers",
)
PARTS = (*DEFAULT_PARTS, "soak")


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    names = parser.parse_args().parts or DEFAULT_PARTS
    if unknown := set(names) - set(PARTS):
        parser.error(f"unknown part {min(unknown)}. Choose from {', '.join(PARTS)}.")
    for name in names:
        part, started_at = import_module(f"benchmarks.{name}"), time.monotonic()
        print(f"\n## {name.capitalize()}\n\n{part.__doc__.strip()}")
        part.run_benchmark()
        print(f"({name} took {time.monotonic() - started_at:.0f} s)", file=sys.stderr)


if __name__ == "__main__":
    main()
