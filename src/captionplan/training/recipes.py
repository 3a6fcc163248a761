"""Recipes: YAML files and `key=value` overrides, checked against typed schemas before any work."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, field, make_dataclass, replace
from enum import Enum
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any, cast, get_args

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from captionplan.data import synthetic
from captionplan.data.dataset import Dataset
from captionplan.models.catalogue import DEFAULT_MODEL, METHODS, MODELS, method_class, method_of, own_name
from captionplan.models.recipe import Recipe
from captionplan.runtime.errors import InputError
from captionplan.runtime.plugins import Trust, trusting, vouch
from captionplan.runtime.progress import say
from captionplan.runtime.settings import (
    WEIGHTED_SUMS,
    Fault,
    declared,
    defaults_of,
    flatten,
    suggestion,
    validated,
)

# Finding and reading the YAML files that users write: recipes and studies.

MAX_BYTES = 100_000


def locate(what: str, name: str, beside: Path, shipped: Path) -> Path:
    for path in (beside / name, beside / f"{name}.yaml", shipped / f"{name}.yaml", shipped / name):
        if path.is_file():
            return path
    names = ", ".join(sorted(path.stem for path in shipped.glob("*.yaml")))
    raise InputError(f"There is no {what} {name}. Give a YAML file, or one of {names}.")


def read_yaml(path: Path, what: str) -> dict[str, Any]:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES:,} bytes, so it cannot be a {what}.")
    try:
        content = OmegaConf.to_container(OmegaConf.create(path.read_text(encoding="utf-8-sig")))
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except (yaml.YAMLError, OmegaConfBaseException, RecursionError, AssertionError) as error:
        reason = " ".join(str(error).replace('in "<unicode string>",', "at").split())[:300]
        raise InputError(f"{path} is not a YAML {what}: {reason}") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} should hold `key: value` lines, not a list.")
    return {str(key): value for key, value in content.items()}


# `${oc.env:NAME}` in a recipe. Text from it may be a secret, so what is shared has the reference instead.

_VARIABLE = re.compile(r"\$\{\s*oc\.env:\s*['\"]?(\w+)")
_CALL = re.compile(r"\$\{(?!\s*oc\.env:|[\w.]+\})")  # of any other resolver
_OPENING = re.compile(r"(\\*)\$\{")  # with its backslashes, each of which has to be escaped too
_CHOICES = (
    *WEIGHTED_SUMS,
    "stages",
    "search",
    "planner",
    "freeze",
    "held_out",
)  # text that a checkpoint cannot do without


def references(*typed: tuple[type, DictConfig]) -> dict[str, str]:
    """From each free text that holds a variable's value to the text as it was written."""
    texts = []
    for kind, config in typed:
        as_written, as_meant = (
            flatten(cast(dict[str, Any], OmegaConf.to_container(config, resolve=way)))
            for way in (False, True)
        )
        fixed = {key for key, hint, _ in declared(kind) if not _holds_text(hint)}
        for key in as_written.keys() & as_meant.keys():
            is_free = key not in fixed and not set(key.split(".")) & set(_CHOICES)
            texts += [(*both, is_free) for both in _texts(as_written[key], as_meant[key])]
    names = [name for written, _, _ in texts for name in _VARIABLE.findall(written)]
    values = [os.environ[name] for name in names if os.environ.get(name)]
    public = {meant for written, meant, is_free in texts if not is_free or "${" not in written}
    return {
        meant: written
        for written, meant, _ in texts
        if meant not in public and any(value in meant for value in values)
    }


def as_stored(key: str, value: Any) -> Any:
    """A checkpoint's value. Only its network's keys are looked up, and only where the variables are set."""
    if isinstance(value, dict):
        return {name: as_stored(key, inner) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return [as_stored(key, inner) for inner in value]
    if not isinstance(value, str):
        return value
    names = _VARIABLE.findall(value)
    is_known = key.startswith("model.") and names and all(name in os.environ for name in names)
    return value if is_known and not _CALL.search(value) else _OPENING.sub(r"\1\1\\${", value)


def _holds_text(hint: Any) -> bool:
    return hint in (str, Any) or any(map(_holds_text, get_args(hint)))


def _texts(written: Any, meant: Any) -> Iterator[tuple[str, str]]:
    """Each text inside a value, as it was written and as it is meant."""
    if isinstance(written, dict):
        written, meant = list(written.values()), list(meant.values())
    if isinstance(written, list):
        for both in zip(written, meant, strict=True):
            yield from _texts(*both)
    elif isinstance(meant, str):
        yield str(written), meant


# From files and overrides to a `Recipe`.

SHIPPED = Path(str(resources.files("captionplan.recipes")))

MAX_ANCESTORS = 20
FEW_IMAGES, MANY_IMAGES = 500, 20_000  # in training


def load_recipe(
    name: str, overrides: Sequence[str] = (), beside: Path = Path(), source: str = "the command line"
) -> Recipe:
    """`name` is a YAML file, or a recipe that ships."""
    layers = [*_with_ancestors(_locate(name, beside)), (source, _parse_overrides(overrides))]
    with trusting(Trust(everything=True)):  # every layer is the user's
        recipe = _resolve(layers)
    vouch(recipe.whole())
    return recipe


def size_for(dataset: Dataset) -> str:
    """The ending of the shipped recipes that suit a dataset."""
    source, images = dataset.features.kind.source["name"], len(dataset.split("train"))
    if source == synthetic.KIND.source["name"] or images < FEW_IMAGES:
        return "tiny"
    if images >= MANY_IMAGES:
        return "coco"
    return (
        "flickr8k"
        if not source.startswith("siglip2")
        else "coco-small-siglip2"
        if images < 4000
        else "flickr8k-siglip2"
    )


def fitting(name: str, dataset: Dataset) -> str:
    """A model's bare name stands for its recipe for data of that size."""
    if name.lower() not in MODELS or Path(name).is_file() or Path(f"{name}.yaml").is_file():
        return name
    sized = f"{name.lower()}-{size_for(dataset)}"
    sized = sized if (SHIPPED / f"{sized}.yaml").is_file() else sized.removesuffix("-siglip2")
    say(f"The recipe for {len(dataset.split('train'))} training images is {sized}.")
    return sized


def stored_recipe(
    plain: Mapping[str, Any], overrides: Sequence[str] = (), only_to_caption: bool = False
) -> Recipe:
    """The recipe that a checkpoint carries, with changes to how it searches.

    `only_to_caption` leaves out the stages' sections, and so spares importing Lightning.
    """
    changes = _parse_overrides(overrides)
    recipe = _resolve([_stored_layer(plain), ("--set", changes)], not only_to_caption)
    searches = method_of(recipe).search_sections()
    if fixed := [key for key in flatten(changes) if key.partition(".")[0] not in (*searches, "precision")]:
        raise InputError(
            f"--set changes only precision and keys under {' and '.join(searches)}, not {fixed[0]}."
        )
    return recipe


def changed_recipe(plain: Mapping[str, Any], changes: Mapping[str, Any], overrides: Sequence[str]) -> Recipe:
    """A checkpoint's recipe, to train again. The command line's `overrides` win over `changes`.

    Its callbacks are left out, since even Lightning's own write wherever their arguments say.
    """
    kept = {key: value for key, value in flatten(plain).items() if key.rpartition(".")[2] != "callbacks"}
    layers = [_stored_layer(kept), ("the changes", changes)]
    return _resolve([*layers, ("the command line", _parse_overrides(overrides))])


def _stored_layer(plain: Mapping[str, Any]) -> tuple[str, Mapping[str, Any]]:
    return "the checkpoint", {key: as_stored(key, value) for key, value in flatten(plain).items()}


def _locate(name: str, beside: Path) -> Path:
    return locate("recipe", name, beside, SHIPPED)


def _with_ancestors(path: Path, depth: int = 0) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """What the recipe `extends`, and then the recipe."""
    if depth > MAX_ANCESTORS:
        raise InputError(f"{path}: `extends` goes round in a circle, or over {MAX_ANCESTORS} deep.")
    settings = read_yaml(path, "recipe")
    if parent := settings.pop("extends", None):
        found = _locate(str(parent), path.parent)
        # A user's hsplan-tiny.yaml may extend the shipped recipe of the same name.
        yield from _with_ancestors(_locate(str(parent), SHIPPED) if found == path else found, depth + 1)
    yield str(path), settings


def _parse_overrides(overrides: Sequence[str]) -> Mapping[str, Any]:
    vouch(overrides)
    parsed = OmegaConf.create()
    for override in overrides:
        key, equals, value = override.partition("=")
        if not (key and equals and value):
            raise InputError(f"Expected key=value, such as scst.lr=1e-5, but found {override!r}.")
        try:
            if key.rpartition(".")[2] in WEIGHTED_SUMS:  # as text, so that a later sum replaces an earlier
                OmegaConf.update(parsed, key, value, merge=False)
            else:
                parsed.merge_with_dotlist([override])
        except (yaml.YAMLError, OmegaConfBaseException, ValueError, RecursionError) as error:
            raise InputError(f"Cannot read {override!r}. Write a list as key=[a,b], in quotes.") from error
    return cast(dict[str, Any], OmegaConf.to_container(parsed))


def _resolve(layers: Sequence[tuple[str, Mapping[str, Any]]], with_stages: bool = True) -> Recipe:
    flat = [(source, flatten(layer)) for source, layer in layers]
    name = own_name(
        next((str(s["model.name"]) for _, s in reversed(flat) if "model.name" in s), DEFAULT_MODEL)
    )
    method: Any = method_class(name)
    schema, own_stages = _schema(method, with_stages), list(method.stages)
    # The model's section is filled in apart from the rest, since a recipe holds it as plain values.
    general, model = (
        OmegaConf.create(schema.defaults | {"model": {}}),
        OmegaConf.create(schema.defaults["model"]),
    )
    valid, sources = ["model.name", *flatten(schema.defaults)], dict[str, str]()
    for source, settings in flat:
        for key, value in _with_sums_as_text(settings, valid).items():
            if not with_stages and key.partition(".")[0] in own_stages:
                continue
            if key not in valid:
                if value is None and any(known.startswith(f"{key}.") for known in valid):
                    continue  # a section whose lines are all commented out
                if any(key in _section_keys(other) for other in METHODS.values()):
                    raise InputError(f"{source}: {key} is for another kind of model than {name}. Remove it.")
                raise InputError(
                    f"{source}: there is no recipe key {key}. {suggestion(key, [*valid, 'extends'])}"
                )
            if key != "model.name":
                target, inner = (model, key[len("model.") :]) if key.startswith("model.") else (general, key)
                OmegaConf.update(target, inner, value, merge=False)
                sources[key] = source
    recipe = _typed(schema, general, "", sources)
    config = _typed(method.Network.Config, model, "model.", sources)
    method.check_search(recipe.decoding)
    if not recipe.stages or recipe.stages != [stage for stage in own_stages if stage in recipe.stages]:
        raise InputError(
            f"stages must be some of {', '.join(own_stages)}, in that order, not {recipe.stages}."
        )
    found = references((schema, general), (method.Network.Config, model))
    return replace(recipe, model={"name": name, **asdict(config)}, references=found)


def _typed(kind: type, config: DictConfig, prefix: str, sources: Mapping[str, str]) -> Any:
    """`sources` says where each key was last set."""
    bounds: dict[str, Mapping[str, float]] = {key: setting.metadata for key, _, setting in declared(kind)}

    def message(fault: Fault) -> str:
        key, own = prefix + fault.key, bounds.get(fault.key, {})
        source = next((f"{sources[own]}: " for own in (key, key.rpartition(".")[0]) if own in sources), "")
        if "ge" in own and re.search("greater|less|finite", fault.reason):
            allowed = f"from {own['ge']} to {own['le']}" if "le" in own else f"at least {own['ge']}"
            return f"{source}{key} must be {allowed}, not {fault.value}."
        hint = " Write a list in brackets, as in [a,b]." if "list" in fault.reason else ""
        if isinstance(fault.value, bool) and "string" in fault.reason:
            hint = " Put it in quotes, since YAML reads on, off, yes and no as true or false."
        return f"{source}{prefix}{fault}{hint}"

    try:
        values = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        reason = str(error).splitlines()[0].rstrip(".")
        raise InputError(f"The recipe's {prefix}{error.full_key} has no usable value. {reason}.") from error
    flat = flatten(cast(dict[str, Any], values))
    for key, hint, _ in declared(kind):  # pydantic would take `off` for 0
        if isinstance(flat.get(key), bool) and {hint, *get_args(hint)} <= {int, float, type(None)}:
            raise InputError(message(Fault((key,), flat[key], "Input should be a number")))
        if isinstance(hint, type) and issubclass(hint, Enum):
            raise InputError(f"{prefix}{key} is an Enum, which a checkpoint cannot store. Make it a Literal.")
    return validated(kind, values, message)


def _with_sums_as_text(settings: Mapping[str, Any], valid: Sequence[str]) -> dict[str, Any]:
    """A weighted sum such as scst.reward is one value, though it is written as a mapping."""
    joined = dict(settings)
    for key in (key for key in valid if key.rpartition(".")[2] in WEIGHTED_SUMS):
        terms = [term for term in settings if term.startswith(f"{key}.")]
        if weights := {term.removeprefix(f"{key}."): joined.pop(term) for term in terms}:
            joined[key] = yaml.safe_dump(weights, default_flow_style=True)
    return joined


@cache
def _schema(method: Any, with_stages: bool = True) -> type[Recipe]:
    stages = method.stages if with_stages else {}
    sections = {name: stage.Settings for name, stage in stages.items()} | method.searches
    added = [(name, kind, field(default_factory=kind)) for name, kind in sections.items()]
    schema: Any = make_dataclass("MethodRecipe", added, bases=(Recipe,), frozen=True)
    general = OmegaConf.create(defaults_of(schema))
    del general["references"]
    for key, value in {"stages": list(method.stages), **method.defaults}.items():
        if with_stages or key.partition(".")[0] not in method.stages:
            OmegaConf.update(general, key, value, merge=False)
    general["model"] = defaults_of(method.Network.Config)
    schema.defaults = OmegaConf.to_container(general)
    return schema


def _section_keys(method: Any) -> list[str]:
    return [key for key in flatten(_schema(method).defaults) if not key.startswith("model.")]
