"""fastai's `fine_tune` of a ResNet-18, with its default augmentation."""

import time

import pandas as pd
from fastai.vision.all import (
    ImageDataLoaders,
    Resize,
    aug_transforms,
    set_seed,
    vision_learner,
)


def predictions(photos, scored, seconds):
    """Trains on all `photos` for as many epochs as fit in `seconds`, and labels `scored`."""
    started = time.monotonic()
    set_seed(0)
    table = pd.DataFrame(
        {"file": [str(p.file) for p in photos], "label": [p.label for p in photos]}
    )
    loaders = ImageDataLoaders.from_df(
        table,
        path="/",
        valid_pct=2 / len(photos),  # It needs a validation set, but chooses nothing on it.
        item_tfms=Resize(224),
        batch_tfms=aug_transforms(),
        bs=32,
        num_workers=0,
    )
    learner = vision_learner(loaders, "resnet18.tv_in1k")
    with learner.no_bar(), learner.no_logging():
        # These are the two phases of `fine_tune`, apart so that the first can time an epoch.
        rate, before = 2e-3, time.monotonic()
        learner.freeze()
        learner.fit_one_cycle(1, slice(rate), pct_start=0.99)
        epoch = 2 * (time.monotonic() - before)  # An unfrozen one takes about twice as long.
        epochs = max(1, round((seconds - (time.monotonic() - started)) / epoch))
        learner.unfreeze()
        learner.fit_one_cycle(epochs, slice(rate / 200, rate / 2), pct_start=0.3, div=5)
        took = time.monotonic() - started
        test = loaders.test_dl(pd.DataFrame({"file": [str(p.file) for p in scored]}))
        scores, _ = learner.get_preds(dl=test)
    return [loaders.vocab[at] for at in scores.argmax(1).tolist()], took
