"The docstrings and `--help` explain every argument, name none that is not there, and have examples that work."

import doctest
import inspect
import re
import shlex
from math import inf

import numpy as np
import pytest

import hnwm
from hnwm.cli import COMMANDS, help_of, parser
from hnwm.docstrings import PATHS, SETUP, imports, is_method, items, members, named, parameters, sections
from hnwm.models.module import SurrogateModule


def callables(path):
    return [named(path), *filter(is_method, members(named(path)).values())]


def stated_default(meaning):
    match = re.search(r"Default (\S+)\.$", meaning)
    return eval(match[1], {"np": np, "inf": inf}) if match else None


def test_every_public_name_has_an_entry():
    assert set(hnwm.__all__) == {path for path in PATHS if "." not in path}


@pytest.mark.parametrize("path", PATHS)
def test_an_entry_describes_the_code(path):
    for name, member in members(named(path)).items():
        assert member.__doc__, f"{name} needs a docstring, which may begin with 'Internal:'"
    for thing in callables(path):
        name, found = thing.__qualname__, sections(thing)
        arguments, attributes = items(found.get("Args", "")), items(found.get("Attributes", ""))
        assert found[""] and ">>>" in found.get("Example", ""), f"{name} needs a summary and an example"
        if arguments or not inspect.isclass(thing):
            assert list(arguments) == list(parameters(thing)), name
            for word, one in parameters(thing).items():
                default = None if one.default is one.empty else one.default
                assert stated_default(arguments[word]) == default, f"the default of {word} in {name}"
        if inspect.isclass(thing):
            built_by_users = "__init__" in vars(thing) and thing is not SurrogateModule
            needed = {*inspect.get_annotations(thing), *(parameters(thing) if built_by_users else ())}
            assert needed <= {*arguments, *attributes}, name
            assert set(attributes) <= {*needed, *dir(thing), *re.findall(r"self\.(\w+)", inspect.getsource(thing))}
            for word, meaning in attributes.items():
                assert stated_default(meaning) in (None, getattr(thing, word, None)), f"the default of {word}"


@pytest.fixture(scope="module")
def shared_names():
    exec(SETUP, names := {})
    return names


@pytest.mark.parametrize("path", PATHS)
def test_an_entrys_examples_run(path, shared_names, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = dict(shared_names)
    for thing in callables(path):
        example = sections(thing)["Example"]
        exec(imports(example), names)
        test = doctest.DocTestParser().get_doctest(example, names, thing.__qualname__, None, 0)
        assert not doctest.DocTestRunner(verbose=False).run(test, clear_globs=False).failed
        names = test.globs


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_help_describes_its_flags(name):
    _, example, flags = COMMANDS[name]
    assert parser().parse_args(shlex.split(example)).command == name
    for flag, options in flags.items():
        text = help_of(options)
        assert len(text.split()) > 2, flag
        assert set(re.findall(r"--(?:no-)?([\w-]+)", text)) <= {one.removeprefix("--") for one in flags}, flag
        if options.get("action") != "store_true" and (flag.startswith("--") or "nargs" in options):
            assert re.search(r"\b(default|required|if)\b", text), f"{flag} must say what happens without it"
