"""Fuzz one target, guided by coverage. Arguments after its name are libFuzzer's.

    uv run --with atheris python -m tests.fuzzing chat -max_total_time=300

A failing input is saved in build/fuzzing/, and is run again if given as an argument. Folders given as
arguments take the place of the seeds.
"""

import random
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["terzetto"]):
    import terzetto.providers.remote  # noqa: F401
    from tests.fuzzing.mutations import mutated
    from tests.fuzzing.targets import TARGETS


def mutate(data, most, seed):
    chance = random.Random(seed)
    return atheris.Mutate(data, most) if chance.random() < 0.25 else mutated(data, chance)[:most]


def main(name="", *arguments):
    if name not in TARGETS:
        sys.exit(f"Name a target: {', '.join(TARGETS)}.")
    check, seeds = TARGETS[name]
    corpus = Path("build/fuzzing", name)
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    limits = ["-rss_limit_mb=768", "-max_len=16384", "-timeout=30", f"-artifact_prefix={corpus}-"]
    inputs = [str(corpus)] if all(argument.startswith("-") for argument in arguments) else []
    atheris.Setup([sys.argv[0], *limits, *arguments, *inputs], check, custom_mutator=mutate)
    atheris.Fuzz()


main(*sys.argv[1:])
