"""The configuration and weights of timm's pretrained models, from the Hugging Face Hub."""

from pathlib import Path
from typing import Any

from deepcurl.errors import DeepCurlError, wrap_parse_errors
from deepcurl.utils.files import link_or_copy_file, write_file_atomically

SAFETENSORS_FILENAME = "model.safetensors"
PICKLE_FILENAME = "pytorch_model.bin"


def get_pretrained_config(name: str) -> Any:
    """Return timm's `PretrainedCfg` for the model `name`."""
    import timm  # takes seconds, and is not needed to find cached weights

    try:
        return timm.models.get_pretrained_cfg(name, allow_unregistered=False)
    except RuntimeError:
        raise DeepCurlError(f"timm has no model {name!r}: timm.list_pretrained() lists the names") from None


def download_weights(name: str) -> Path:
    """Return the weights file of the timm model `name` in the Hugging Face cache, downloading it if necessary.

    The file is in safetensors format, except for a few models that are published only as pickles.
    """
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    if isinstance(cached_path := try_to_load_from_cache(f"timm/{name}", SAFETENSORS_FILENAME), str):
        return Path(cached_path)
    config = get_pretrained_config(name)
    if not (repository := config.hf_hub_id):
        raise DeepCurlError(
            f"timm/{name} has no weights on huggingface.co: choose another model, or set `pretrained: false`"
        )
    configured_filename = config.hf_hub_filename or PICKLE_FILENAME
    safetensors_filename = configured_filename.replace("pytorch_", "").replace(".bin", ".safetensors")
    filenames = list(dict.fromkeys([safetensors_filename, configured_filename]))
    for filename in filenames:
        if isinstance(cached_path := try_to_load_from_cache(repository, filename), str):
            return Path(cached_path)
    for filename in filenames:
        try:
            return Path(hf_hub_download(repository, filename))
        except Exception as error:  # the Hub's client propagates the errors of whichever HTTP library it uses
            if isinstance(error, LocalEntryNotFoundError) or not isinstance(error, EntryNotFoundError):
                raise DeepCurlError(
                    f"the weights of timm/{name} could not be fetched from huggingface.co ({type(error).__name__}); "
                    "`--preset scratch`, or `model: resnet18` in a config, needs no download"
                ) from None
    raise DeepCurlError(
        f"huggingface.co/{repository} has no {' or '.join(filenames)}: choose a model other than timm/{name}"
    )


def save_pretrained_weights(name: str, path: Path) -> None:
    """Write the weights of the timm model `name` to `path`, in safetensors format."""
    source_path = download_weights(name)
    if source_path.suffix == ".safetensors":
        link_or_copy_file(source_path, path)
        return
    from safetensors.torch import save
    from timm.models import load_state_dict

    with wrap_parse_errors(source_path, "weights"):
        tensors = {key: tensor.contiguous().clone() for key, tensor in load_state_dict(str(source_path)).items()}
    with write_file_atomically(path) as temporary_path:
        temporary_path.write_bytes(save(tensors))
