"""Races the product against the peers' recipes, on a machine with nothing else to do.

python -m tests.benchmarks [--names FILE] [--shakespeare FILE] [--sentences FILE] [--gpu] [ROW...]
"""

import argparse
import tempfile
from pathlib import Path

from engine.data.sources import downloaded
from tests.benchmarks.races import GPU_ROWS, ROWS, Track


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of: {', '.join(ROWS | GPU_ROWS)}")
    parser.add_argument("--names", type=Path, help="makemore's names.txt; downloaded if not given")
    parser.add_argument("--shakespeare", type=Path, help="tiny Shakespeare; downloaded if not given")
    parser.add_argument("--sentences", type=Path, help="SST-2's train split: text, tab, label")
    parser.add_argument("--seeds", default="11,12,13", help="the presets were tuned on seeds 1 to 4")
    parser.add_argument("--gpu", action="store_true")
    options = parser.parse_args()
    names = (options.names or downloaded("makemore-names")).resolve()
    shakespeare = (options.shakespeare or downloaded("shakespeare")).resolve()
    sentences = options.sentences and options.sentences.resolve()
    with tempfile.TemporaryDirectory() as folder:
        track = Track(
            Path(folder), names, shakespeare, sentences, [int(seed) for seed in options.seeds.split(",")]
        )
        for name in options.rows or (GPU_ROWS if options.gpu else ROWS):
            print(f"{name}: {(ROWS | GPU_ROWS)[name](track)}", flush=True)


main()
