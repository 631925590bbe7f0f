"""The benchmark's rows. Times are whole-process, and each figure is the median over the seeds."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median

from engine.data.sources import EMBEDDED
from tests.benchmarks import terminal

ROOT = Path(__file__).parents[2]
# Imitates a laptop with neither AVX-512 nor bf16.
AVX2 = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}


@dataclass
class Track:
    folder: Path
    names: Path
    shakespeare: Path
    sentences: Path | None
    seeds: list[int]
    peers: dict = field(default_factory=dict)

    def timed(self, module, *arguments, env=None):
        started = time.perf_counter()
        output = subprocess.check_output(
            [sys.executable, "-m", module, *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | {"PYTHONPATH": str(ROOT)} | (env or {}),
            stderr=subprocess.DEVNULL,
        )
        return json.loads(output) | {"seconds": time.perf_counter() - started}

    def data(self, preset):
        if preset.startswith("shakespeare"):
            return [f"--set=data.source={self.shakespeare}"]
        return [f"--set=data.source={self.names}", "--set=data.split=shuffled"]

    def ours(self, preset, *options, device="cpu", env=None):
        options = (*self.data(preset), f"--set=device={device}", *options, "--json")
        return [
            self.timed("tui_app", "run", preset, f"--set=seed={seed}", *options, env=env)
            for seed in self.seeds
        ]

    def peer(self, recipe, env=None):
        key = recipe, bool(env)
        if key not in self.peers:
            self.peers[key] = self.each_seed("tests.benchmarks.peers", recipe, env)
        return self.peers[key]

    def each_seed(self, module, recipe, env=None):
        files = dict.fromkeys(("classic", "batchnorm", "wavenet"), self.names)
        files |= {"fine_tuning": self.sentences, "chat_tuning": EMBEDDED["made-up-facts"]}
        return [
            self.timed(module, recipe, files.get(recipe, self.shakespeare), n, env=env) for n in self.seeds
        ]


def middle(results, key):
    return median(result[key] for result in results)


def race(preset, recipe, track, device="cpu", env=None):
    theirs, ours = track.peer(recipe, env), track.ours(preset, device=device, env=env)
    ratio = middle(theirs, "seconds") / middle(ours, "seconds")

    def line(results):
        each = ", ".join(f"{result['seconds']:.1f}" for result in results)
        return f"{middle(results, 'val_loss'):.4f} in {middle(results, 'seconds'):.1f} s ({each})"

    return f"{line(ours)}; {recipe}: {line(theirs)}; {ratio:.2f} times as fast"


def ladder(presets, track):
    lines = []
    for preset in presets.split():
        runs = track.ours(preset)
        losses = ", ".join(f"{run['val_loss']:.3f}" for run in runs)
        lines.append(
            f"  {preset}: {runs[0]['parameters']:,} parameters; {losses}; {middle(runs, 'seconds'):.1f} s"
        )
    return "\n".join(["", *lines])


def sampling(track):
    def rate(preset, *arguments):
        runs = track.ours(preset, "--set=train.steps=100")
        return [track.timed("tests.benchmarks.inner", "sampling", run["run_dir"], *arguments) for run in runs]

    ours = 1000 / middle(rate("shakespeare-nanogpt", 1, 1000), "inner_seconds")
    theirs = middle(track.peer("sampling"), "tokens_per_second")
    names = middle(rate("gpt-names", 1000, 300), "inner_seconds")
    return (
        f"{ours:,.0f} tokens/s against {theirs:,.0f}, {ours / theirs:.1f} times; 1,000 names in {names:.2f} s"
    )


def playground(track):
    shares = []
    for preset, steps in (("mlp-classic", 100_000), ("gpt-names", 400)):
        options = (*track.data(preset), f"--set=train.steps={steps}")
        speeds = [
            terminal.speed_share(track.folder, preset, *options, f"--set=seed={n}") for n in track.seeds
        ]
        shares.append(f"{preset} {median(speeds):.0%}")
    return f"{', '.join(shares)} of headless speed, at 140x40"


def keys(track):
    return terminal.responsiveness(track.folder)


def rates(recipe, unit, track):
    if recipe == "fine_tuning" and track.sentences is None:
        return "skipped: give --sentences"
    theirs = middle(track.peer(recipe), "per_second")
    ours = middle(track.each_seed("tests.benchmarks.inner", recipe), "per_second")
    return f"{ours:.1f} {unit}/s against {theirs:.1f}, {ours / theirs:.2f} times"


def saving(track):
    runs = {preset: track.data(preset) for preset in ("mlp", "shakespeare-quick", "shakespeare-best")}
    results = {
        name: track.timed("tests.benchmarks.inner", "saving", name, *data) for name, data in runs.items()
    }
    return ", ".join(f"{name} {r['saving_seconds'] / r['seconds']:.1%}" for name, r in results.items())


def neighbour(track):
    """The other job starts two seconds after the run."""

    def seconds(preset):
        options = (*track.data(preset), "--set=train.steps=400", "--json")
        return track.timed("tui_app", "run", preset, *options)["seconds"]

    slowdowns = []
    for preset in ("gpt-names", "shakespeare-nanogpt"):
        alone = seconds(preset)
        with subprocess.Popen([sys.executable, "-c", "import time; time.sleep(2)\nwhile True: pass"]) as busy:
            try:
                slowdowns.append(f"{preset} {seconds(preset) / alone:.2f} times as long")
            finally:
                busy.kill()
    return ", ".join(slowdowns)


def memory(track):
    result = track.timed("tests.benchmarks.inner", "memory")
    return (
        f"{result['early_mb']:.0f} MB after one million steps, {result['late_mb']:.0f} MB after ten; "
        f"the run's history opens in {result['open_seconds']:.2f} s"
    )


ROWS = {
    "mlp-classic": partial(race, "mlp-classic", "classic"),
    "mlp": partial(race, "mlp", "classic"),
    "mlp-batchnorm": partial(race, "mlp-batchnorm", "batchnorm"),
    "wavenet-classic": partial(race, "wavenet-classic", "wavenet"),
    "wavenet": partial(race, "wavenet", "wavenet"),
    "gpt-names": partial(race, "gpt-names", "nanogpt"),
    "shakespeare-nanogpt": partial(race, "shakespeare-nanogpt", "nanogpt"),
    "shakespeare-quick": partial(race, "shakespeare-quick", "nanogpt"),
    "shakespeare-quick-avx2": partial(race, "shakespeare-quick", "nanogpt", env=AVX2),
    "shakespeare-best": partial(race, "shakespeare-best", "nanogpt"),
    "shakespeare-long": partial(ladder, "shakespeare-long"),
    "ladder": partial(ladder, "bigram neural-bigram ngram bow wavenet rnn gru lstm"),
    "course": partial(ladder, "mlp-kaiming mlp-batchnorm mlp-deep wavenet-classic"),
    "sampling": sampling,
    "fine-tuning": partial(rates, "fine_tuning", "examples"),
    "chat-sampling": partial(rates, "chat_sampling", "tokens"),
    "chat-tuning": partial(rates, "chat_tuning", "examples"),
    "saving": saving,
    "neighbour": neighbour,
    "playground": playground,
    "keys": keys,
    "memory": memory,
}
GPU_ROWS = {"shakespeare-gpu": partial(race, "shakespeare-gpu", "nanogpt_gpu", device="cuda")}
