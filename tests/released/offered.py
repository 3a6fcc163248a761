"""What the installed version offers, in the form of 3ba77fd/offered.json."""

import inspect
import pkgutil
from importlib import resources
from pathlib import Path

from typer.main import get_command

from captionplan.cli.app import app
from captionplan.training.recipes import load_recipe


def python_name(name):
    """A number's value, or the parameters of a function or a class."""
    found = pkgutil.resolve_name(name)
    if isinstance(found, int):
        return {"value": found}
    if not callable(found) or name.endswith((":Model", "Error")):
        return {}  # nobody outside calls these
    parameters = {}
    for position, parameter in enumerate(inspect.signature(found).parameters.values()):
        described = parameters[parameter.name] = {}
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            described["position"] = position
        if parameter.default is not parameter.empty:
            described["default"] = repr(parameter.default)
    return parameters


def command(name):
    """Its flags by name, and its arguments by position."""
    described, arguments = {}, 0
    for parameter in get_command(app).commands[name].params:
        if parameter.param_type_name == "argument":
            arguments += 1
            spellings, entry = [f"argument {arguments}"], {"values": parameter.nargs}
        else:
            spellings = [*parameter.opts, *parameter.secondary_opts]
            entry = {"values": 0 if parameter.is_flag else parameter.nargs}
        if parameter.multiple:
            entry["repeats"] = True
        if not parameter.required:
            default = parameter.default
            entry["default"] = str(default) if isinstance(default, Path) else default
        described |= dict.fromkeys(spellings, entry)
    return described


def recipe_defaults(model, folder):
    """Those of a recipe that says nothing but the model's name."""
    (path := folder / "bare.yaml").write_text(f"model: {{name: '{model}'}}")
    return load_recipe(str(path)).whole()


def shipped(package):
    files = (file.name for file in resources.files(package).iterdir())
    return sorted(name.removesuffix(".yaml") for name in files if name.endswith(".yaml"))
