"""Why a model's file could not be had, and what to do about it."""

from collections.abc import Callable

from huggingface_hub import HfApi, constants, errors

PICKLED_WEIGHTS = ("pytorch_model.bin", "pytorch_model.bin.index.json")
OTHER_WAYS = (
    "If you are offline or cannot reach the hub, name a folder that holds the model, "
    "or set HF_ENDPOINT to a mirror."
)


def missing_file(source: str, name: str, has: Callable[[str], bool]) -> str:
    """`has` says whether the model has a file of a given name."""
    if name == "model.safetensors" and any(map(has, PICKLED_WEIGHTS)):
        return (
            f"{source} has no {name}. Its weights are a .bin file, which can run code when it is read. "
            "Load the model and its tokenizer in transformers, save both to one folder with save_pretrained, "
            "and name that folder."
        )
    return f"{source} has no {name}. It needs to be a causal language model as transformers saves one."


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
            return f"The hub would not send {name} of {source}: {_first_line(error)}. {OTHER_WAYS}"
        case OSError() if error.errno and not isinstance(error, ConnectionError | TimeoutError):
            return (
                f"{name} of {source} could not be saved in {constants.HF_HUB_CACHE}: {error.strerror}. "
                "HF_HUB_CACHE can name another folder."
            )
    return f"Could not download {name} of {source}: {_first_line(error)}. {OTHER_WAYS}"


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
