"""The list of tasks. A task is what a run learns: its examples, its loss, and how it is judged."""

# Each task's class in engine/tasks/, and the settings that choose it. The first one that fits is used.
TASKS: dict[str, dict[str, tuple[str, ...]]] = {
    "labels.task.Labels": {"train.objective": ("likelihood",), "data.kind": ("labelled",)},
    "answers.Answers": {"train.objective": ("likelihood",), "data.kind": ("pairs",)},
    "with_counts.NextTokenWithCounts": {"train.objective": ("likelihood",), "mixture.type": ("ngram",)},
    "with_counts.NextWord": {"train.objective": ("likelihood",), "data.tokenizer": ("word",)},
    "next_token.NextToken": {"train.objective": ("likelihood",)},
}
OBJECTIVES = tuple(sorted({name for settings in TASKS.values() for name in settings["train.objective"]}))
