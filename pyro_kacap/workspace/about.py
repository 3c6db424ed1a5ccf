"""A summary of a workspace, made without loading its model."""

import json

from pyro_kacap import cache_place
from pyro_kacap.errors import ModelError
from pyro_kacap.workspace import feedback_table
from pyro_kacap.workspace.entries import Info
from pyro_kacap.workspace.store import Store


def info(store: Store) -> Info:
    version, model, encoder, words = store.current(), None, None, 0
    if version:
        model = store.model_folder(version)
        try:
            description = json.loads((model / "model.json").read_text("utf-8"))
            encoder, words = description["about"]["image_encoder"]["name"], len(description["words"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise ModelError(f"The model in {model} is damaged; restore it from a copy, or roll back.") from error
    with store.reading() as db:
        feedback, pending = feedback_table.count(db), feedback_table.count_pending(db)
    return Info(
        workspace=store.folder,
        exists=store.folder.exists(),
        workspace_bytes=cache_place.folder_bytes(store.folder),
        version=version.number if version else None,
        kind=version.kind if version else None,
        model=model,
        encoder=encoder,
        words=words,
        feedback=feedback,
        pending=pending,
        cache=cache_place.cache_folder(),
        cache_bytes=cache_place.cache_bytes(),
    )
