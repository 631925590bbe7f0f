"""Why a model's file could not be had, and what to do about it."""

from collections.abc import Callable

from huggingface_hub import HfApi, constants, errors

# For each file that we read: those that hold the same thing in a form that we do not, and what that is.
OTHER_FORMS = {
    "model.safetensors": {
        "pytorch_model.bin": "Its weights are a .bin file, which can run code when it is read.",
        "pytorch_model.bin.index.json": "Its weights are shards of .bin files, which can run code when read.",
    },
    "tokenizer.json": {"vocab.json": "Its tokenizer is in an older form."},
}


def missing_file(source: str, name: str, has: Callable[[str], bool]) -> str:
    """`has` says whether the model has a file of a given name."""
    for other, form in OTHER_FORMS.get(name, {}).items():
        if has(other):
            return (
                f"{source} has no {name}. {form} Load the model and its tokenizer in transformers, "
                "save both to one folder with save_pretrained, and name that folder."
            )
    return f"{source} has no {name}. It needs to be a GPT-1, a GPT-2 or a Llama as transformers saves them."


def is_missing(error: BaseException) -> bool:
    """A mirror may answer "forbidden" for a file that it does not have."""
    cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else error
    if isinstance(cause, errors.RemoteEntryNotFoundError):
        return True
    return type(cause) is errors.HfHubHTTPError and cause.response.status_code in (403, 404)


def download_failure(error: BaseException, repository: str, revision: str, name: str) -> str:
    source = f"hf:{repository}"

    def has(file: str) -> bool:
        try:
            return HfApi().file_exists(repository, file, revision=revision)
        except Exception:  # the first failure is the one to report
            return False

    if isinstance(error, errors.LocalEntryNotFoundError):  # which stands in for whatever went wrong first
        error = error.__cause__ or error
    match error:
        case errors.HFValidationError():
            return f"{source} is not a model's name. Write hf:OWNER/MODEL, or hf:OWNER/MODEL@REVISION."
        case errors.GatedRepoError():
            return f"{source} is gated. Ask for access on its page on the hub, then run: hf auth login"
        case errors.RepositoryNotFoundError():
            return f"{source} was not found. Check its spelling. If it is private, run: hf auth login"
        case errors.RevisionNotFoundError():
            return f"{source} has no revision {revision}. After the @ goes a branch, a tag or a commit."
        case errors.RemoteEntryNotFoundError():
            return missing_file(source, name, has)
        case errors.OfflineModeIsEnabled():
            return f"{name} of {source} has not been downloaded, and HF_HUB_OFFLINE is set. Unset it."
        case errors.HfHubHTTPError() if error.response.status_code == 401:
            return f"The hub did not accept your token for {source}. To renew it: hf auth login"
        case errors.HfHubHTTPError():
            return f"The hub would not send {name} of {source}: {_first_line(error)}"
        case OSError() if error.errno and not isinstance(error, ConnectionError | TimeoutError):
            return (
                f"{name} of {source} could not be saved in {constants.HF_HUB_CACHE}: {error.strerror}. "
                "HF_HUB_CACHE can name another folder."
            )
    return (
        f"Could not download {name} of {source}: {_first_line(error).rstrip('.')}. "
        "If you are offline, name a folder that holds the model instead."
    )


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
