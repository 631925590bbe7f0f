"""The built-in experiments, lessons, exercises, model templates and names."""

from pathlib import Path

FOLDER = Path(__file__).parent
LESSONS = FOLDER / "lessons"
TEMPLATES = FOLDER / "templates"  # new-model copies these files.
EXERCISES = FOLDER / "exercises"
BY_DATA = "varies"
# The presets are grouped by purpose. Each time is a rough one, for two cores that have AVX2 and no bf16.
PURPOSES = {
    "Names, from counting to a GPT": {
        "bigram": "2 s",
        "neural-bigram": "2 s",
        "ngram": "2 s",
        "bow": "6 s",
        "mlp": "5 s",
        "mlp-2d": "7 s",
        "wavenet": "15 s",
        "rnn": "8 s",
        "gru": "15 s",
        "lstm": "17 s",
        "gpt-names": "27 s",
        "gpt-pairs": "25 s",
    },
    "makemore's recipes, exactly": {
        "mlp-classic": "25 s",
        "mlp-kaiming": "25 s",
        "mlp-batchnorm": "35 s",
        "mlp-deep": "2 min",
        "wavenet-classic": "3 min",
    },
    "Running text": {
        "gpt-text": "35 s",
        "bengio-words": "9 s",
        "shakespeare-quick": "4 s",
        "shakespeare-nanogpt": "100 s",
        "shakespeare-best": "25 s",
        "shakespeare-long": "2 min",
        "shakespeare-gpu": "GPU",
        "gpt1-pretrain": "GPU",
    },
    "Phenomena, on data made by a rule": {
        "sorting": "7 s",
        "addition": "13 s",
        "induction": "12 s",
        "grokking": "40 s",
    },
    "Fine-tuning": {
        "finetune-names": "45 s",
        "finetune-text": BY_DATA,
        "chat-lora": "2 min",
        "gpt1-classify": BY_DATA,
        "gpt1-lora": BY_DATA,
        "gpt1-entail": BY_DATA,
        "gpt1-similarity": BY_DATA,
        "gpt1-choice": BY_DATA,
    },
}


def preset_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted(toml_files(FOLDER), key=lambda path: path.stem)}


def lesson_files(folder: Path = LESSONS) -> list[Path]:
    return sorted(toml_files(folder))


def toml_files(folder: Path) -> list[Path]:
    """List a folder's TOML files. Skip hidden ones, such as macOS's ._01.toml or an editor's lock file."""
    return [path for path in folder.glob("*.toml") if not path.name.startswith(".")]
