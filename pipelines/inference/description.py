"""The metadata of an exported policy or model: a small, versioned JSON document."""

import json
from collections import Counter
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from pipelines.errors import InputError, did_you_mean
from pipelines.factories import Factory, factory, is_factory, named
from pipelines.fields import Flat, leaves
from pipelines.settings import RunSettings

EXPORT_VERSION = 1
POLICY_FILE, MODEL_FILE = "policy.json", "model.safetensors"
# The key of a model's description in its safetensors metadata.
METADATA_KEY = "augtune"


class Description(BaseModel):
    """`settings` holds those that affected the verdict's runs on `split`, without any paths."""

    model_config = ConfigDict(extra="forbid")

    kind: Literal["policy", "model"]
    version: int = EXPORT_VERSION
    policy: str
    trial_id: int | None = None
    split: str
    protocol: str
    synthetic: bool = False
    accuracy: dict[str, float] = {}  # by part; for a policy, over all its seeds
    # Only for a model from `export --refit`, which has no accuracy: what it was trained on.
    refit: str | None = Field(None, exclude_if=lambda text: text is None)
    classes: list[str] = []  # for a model, in the order of its outputs
    settings: Flat

    @classmethod
    def parse(cls, text: str | bytes, kind: str, file: object) -> Self:
        refusal = InputError(f"{file} is not a {kind} from `augtune export`.")
        try:
            content = json.loads(
                text, object_pairs_hook=lambda pairs: _dict_without_duplicates(pairs, file)
            )
        except json.JSONDecodeError as error:
            if error.doc.lstrip().startswith("{"):
                raise InputError(f"{file}, line {error.lineno}: not JSON ({error.msg}).") from None
            raise refusal from None
        except ValueError:
            raise refusal from None
        if not isinstance(content, dict) or content.get("kind") != kind:
            raise refusal
        if isinstance(version := content.get("version"), int) and version > EXPORT_VERSION:
            raise InputError(
                f"{file} is in export format {version}, and this augtune reads up to "
                f"{EXPORT_VERSION}. Upgrade augtune."
            )
        key, known = None, leaves(RunSettings)
        try:
            description = cls.model_validate(content)
            for key, value in description.settings.items():
                if key not in known:
                    raise InputError(f"{file}: {key} is not a setting.{did_you_mean(key, known)}")
                description.settings[key] = known[key].validate_python(value)
        except ValidationError as error:
            first = error.errors()[0]
            where = key or ".".join(map(str, first["loc"][:2]))
            raise InputError(f"{file}: {where}: {first['msg']}.") from None
        settings = description.run_settings()
        if conflict := settings.image_conflict():
            raise InputError(f"{file}: {conflict}.")
        return description

    def run_settings(self) -> RunSettings:
        # A probe without augmented copies never flips images, and does not record `train.flip`.
        return RunSettings.from_recorded({"train.flip": False} | self.settings)

    def with_code(
        self,
        key: Literal["model", "transform"],
        file: object,
        own: Factory | str | None,
        allow: bool,
    ) -> Self:
        """A copy whose factory for `key` is importable: `own` if given, else the one in the file.

        A file can name any function at all, so that name is imported only if `allow` is true.
        """
        name, option = str(self.settings.get(key) or ""), "network" if key == "model" else key
        if not name or (key == "model" and not is_factory(name)):
            if own:
                raise InputError(
                    f"{file} does not use a custom {option}. Leave out the {option} argument."
                )
            return self
        flag = " (--network MODULE:FACTORY)" if key == "model" else ""
        otherwise = f"give the factory as {option}=...{flag}"
        if not own and not allow:
            raise InputError(
                f"{file} would import and run {name!r}. If you trust that code, pass "
                f"allow_code=True (--allow-code). Or {otherwise}."
            )
        name = str(named(own)) if own else name
        if not is_factory(name):
            raise InputError(f"The {option} should be module:factory, got {name!r}.")
        try:
            factory(name)
        except InputError as error:
            cause = error.__context__
            raise InputError(
                f"{file} needs {name}, which cannot be imported ({cause!r}). Run this in that "
                f"module's folder, or {otherwise}."
            ) from None
        return self.model_copy(update={"settings": self.settings | {key: name}})


def _dict_without_duplicates(pairs: list[tuple[str, Any]], file: object) -> dict[str, Any]:
    if twice := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise InputError(f"{file}: {twice[0]} is given twice. Keep one.")
    return dict(pairs)
