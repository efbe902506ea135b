"""Components by name: ours, and those in the workspace's plugins/ folder, found in the same way.

A component is one class in one file, which ends with a line such as `NEGATIVE = MyClass`. The file's name is
its name. A sweep can only name code, so a sweep from someone else runs nothing of theirs.

Objectives are torch modules, and importing torch and Lightning takes seconds. So that `plan` and `status`
need neither, our own objectives declare their facts as literals, which `_read_declarations` reads as data.
"""

import ast
import contextlib
import copy
import dataclasses
import importlib
import importlib.util
import re
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

from study import reads
from study.errors import StudyError, suggestion
from study.versions import plugin_hash, workspace_sources

PLUGINS = Path("plugins")
_PACKAGE = Path(__file__).parent


class Component:
    """What every component may declare. Its own settings go in a nested class, `Settings`."""

    title: str = ""  # in words, as it would stand inside a sentence
    version: ClassVar[int] = 1  # raise it when the same settings would give another result
    also_changes: ClassVar[tuple[str, ...]] = ()  # what it cannot help changing too, in words
    place: ClassVar[int] = 100  # in lists; the lower comes first


@dataclass(frozen=True)
class Kind:
    noun: str
    folder: str
    variable: str  # the file sets this to its class
    base: str
    section: str  # its own settings are SECTION.NAME.KEY


TOKEN = Kind("token objective", "objectives", "OBJECTIVE", "study.objectives.base.Objective", "objective")
PAIR = Kind(
    "pair objective", "objectives", "PAIR_OBJECTIVE", "study.objectives.pair.PairObjective", "objective"
)
NEGATIVE = Kind("negative", "negatives", "NEGATIVE", "study.negatives.base.Negative", "negatives")
FORMAT = Kind("format", "formats", "FORMAT", "study.formats.rows.Format", "formats")
PROBE = Kind("probe", "probes", "PROBE", "study.probes.base.Probe", "probes")
TASK = Kind("task", "tasks", "TASK", "study.tasks.base.Task", "tasks")
OPTIMIZER = Kind("optimizer", "optimizers", "OPTIMIZER", "study.optimizers.base.Optimizer", "optimizers")
ENCODER = Kind("encoder", "encoders", "ENCODER", "study.model.protocol.Plugin", "encoders")
KINDS = (TOKEN, PAIR, NEGATIVE, FORMAT, PROBE, TASK, OPTIMIZER, ENCODER)
_STATED_BY_A_METHOD = {
    TOKEN: {"own_losses": "losses"},
    PAIR: {"has_own_head": "make_head"},
    NEGATIVE: {"limits_boundaries": "usable"},
}


@dataclass(frozen=True)
class Entry:
    kind: Kind
    name: str
    path: Path
    is_plugin: bool

    def load(self) -> Any:
        """Its class."""
        if self.is_plugin:
            files = tuple((path.absolute(), path.read_bytes()) for path in workspace_sources(self.path))
            return _load_plugin(self, files)
        module = importlib.import_module(f"study.{self.kind.folder}.{self.path.stem}")
        return getattr(module, self.kind.variable)

    @property
    def declared(self) -> Any:
        """Its facts, as attributes. This is its class, except for ours that need torch."""
        if self.is_plugin or self.kind not in (TOKEN, PAIR, OPTIMIZER):
            return self.load()
        return _read_declarations(self)

    @property
    def title(self) -> str:
        """Its own title, or else its name. A title that it only inherits would name another component."""
        return str(vars(self.declared).get("title") or self.name)

    @property
    def plain(self) -> bool:
        """Whether it is NSP or SOP itself. A plugin that builds on either is an objective of its own."""
        return not self.is_plugin and bool(self.declared.plain)

    @property
    def recorded_name(self) -> str:
        """Its name in a record. A plugin's holds the hash of its code, so an edit redoes that arm alone."""
        return f"{self.name}@{plugin_hash(self.path)}" if self.is_plugin else self.name

    @property
    def fields(self) -> dict[str, dataclasses.Field[Any]]:
        """Its own settings, by their full names."""
        own = dataclasses.fields(_settings_class(self.declared, None))
        return {f"{self.kind.section}.{self.name}.{field.name}": field for field in own}

    def values(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """What it adds to the settings in a record."""
        values = {key: given.get(key, field.default) for key, field in self.fields.items()}
        version = self.declared.version
        return values | ({f"{self.kind.section}.{self.name}.version": version} if version > 1 else {})

    def settings(self, given: Mapping[str, Any], beside: Any = None) -> Any:
        """Its own settings as one object, which also holds those of the dataclass `beside`."""
        own = {field.name: given.get(key, field.default) for key, field in self.fields.items()}
        shared = {} if beside is None else vars(beside)
        if taken := sorted(own.keys() & shared.keys()):
            raise StudyError(f"{self.path}: every {self.kind.noun} has a setting '{taken[0]}'. Rename yours.")
        base: Any = None if beside is None else type(beside)
        return _settings_class(self.declared, base)(**shared, **own)


def entries(kind: Kind) -> dict[str, Entry]:
    """Our components and the workspace's of one kind, by name. No plugin is imported.

    plugins/objectives/left_to_right.py, for one, supplies the objective `left-to-right`.
    """
    found = dict(built_in(kind))
    for path in sorted((PLUGINS / kind.folder).glob("[!_.]*.py")):
        name = _name(path)
        if name == "none" or any(name in built_in(each) for each in KINDS if each.folder == kind.folder):
            raise StudyError(f"{path}: '{name}' is built in; give the file another name.")
        if kind.folder != "objectives" or (kind is PAIR) == _sets(path, PAIR):
            if name in found:
                raise StudyError(f"{path} and {found[name].path} are both named '{name}'. Rename one.")
            found[name] = Entry(kind, name, path, is_plugin=True)
    return found


@cache
def built_in(kind: Kind) -> Mapping[str, Entry]:
    paths = [path for path in sorted((_PACKAGE / kind.folder).glob("*.py")) if _sets(path, kind)]
    found = [Entry(kind, _name(path), path, is_plugin=False) for path in paths]
    return {entry.name: entry for entry in sorted(found, key=lambda entry: entry.declared.place)}


def get(kind: Kind, name: str) -> Entry:
    if entry := built_in(kind).get(name) or entries(kind).get(name):
        return entry
    known = list(entries(kind))
    raise StudyError(f"'{name}' is not among the {kind.noun}s: {', '.join(known)}.{suggestion(name, known)}")


def reading(used: Iterable[Entry], given: Mapping[str, Any]) -> reads.Reading:
    """What these components read, of which only plugins read anything. `given` has their settings."""
    plugins = [entry for entry in used if entry.is_plugin]
    values = [value for entry in plugins for value in entry.values(given).values()]
    parts = (part for value in values for part in (value if isinstance(value, tuple) else [value]))
    words = tuple(part for part in parts if isinstance(part, str))
    return reads.Reading(tuple(entry.path for entry in plugins), words)


def reload_if_changed() -> None:
    """Have the plugins loaded anew if a file that one of them read has changed since."""
    if reads.forget_if_changed():
        _load_plugin.cache_clear()


def strays() -> list[str]:
    """A sentence for each thing under plugins/ that no component is, or is imported by."""
    folders, found = list(dict.fromkeys(kind.folder for kind in KINDS)), []
    plugins = [path for folder in folders for path in (PLUGINS / folder).glob("[!_.]*.py")]
    used = set()
    for plugin in plugins:
        with contextlib.suppress(StudyError):  # it is named when it is asked for
            used |= {place.resolve() for path in workspace_sources(plugin) for place in (path, *path.parents)}
    for path in sorted(path for folder in ("", *folders) for path in (PLUGINS / folder).glob("[!_.]*")):
        known = path in plugins or (path.parent == PLUGINS and path.is_dir() and path.name in folders)
        if not (known or path.resolve() in used or path.stem.lower() == "readme"):
            hint = suggestion(path.name, folders) if path.parent == PLUGINS else ""
            found.append(
                f"{path} is no plugin, and is not read. A plugin is plugins/FOLDER/NAME.py, where FOLDER is "
                f"{', '.join(folders)}.{hint}"
            )
    return found


def blame(error: BaseException) -> str | None:
    """The error in one line, with the last place in a plugin that it passed, if it passed any."""
    frames = traceback.extract_tb(error.__traceback__)
    ours = [frame for frame in frames if Path(frame.filename).absolute().is_relative_to(PLUGINS.absolute())]
    if not ours:
        return None
    file = Path(ours[-1].filename).absolute().relative_to(Path.cwd())
    return f"{file}, line {ours[-1].lineno}: {type(error).__name__}: {error}"


def _name(path: Path) -> str:
    return path.stem.replace("_", "-")


def _sets(path: Path, kind: Kind) -> bool:
    """Whether the file assigns the variable that marks a component of this kind."""
    return bool(re.search(rf"^{kind.variable} *[:=]".encode(), path.read_bytes(), re.MULTILINE))


class _Declarations:
    """The facts that an objective's class declares, and its `Settings`, without its methods."""

    def __init__(self, **facts: Any) -> None:
        vars(self).update(facts)


@cache
def _read_declarations(entry: Entry) -> _Declarations:
    """Read an objective's facts from its source, over the defaults in its base class's."""
    *_, base_file, base_class = entry.kind.base.split(".")
    base = _classes(ast.parse(entry.path.with_stem(base_file).read_bytes()))[base_class]
    file = ast.parse(entry.path.read_bytes())
    own = _classes(file)[ast.unparse(_assigned(file)[entry.kind.variable])]
    facts = {name: getattr(Component, name) for name in Component.__annotations__}
    facts |= {name: ast.literal_eval(value) for name, value in (_assigned(base) | _assigned(own)).items()}
    if settings := _classes(own).get("Settings"):
        fields = [(name, Any, _read_setting(call)) for name, call in _assigned(settings).items()]
        facts["Settings"] = dataclasses.make_dataclass("Settings", fields)
    return _Declarations(**facts)


def _read_setting(call: Any) -> Any:
    """The field that a call of `setting` with literal arguments declares."""
    setting = importlib.import_module("study.config.fields").setting  # as the objective's own import would
    options = {each.arg: ast.literal_eval(each.value) for each in call.keywords}
    return setting(*map(ast.literal_eval, call.args), **options)


def _classes(node: ast.Module | ast.ClassDef) -> dict[str, ast.ClassDef]:
    return {each.name: each for each in node.body if isinstance(each, ast.ClassDef)}


def _assigned(node: ast.Module | ast.ClassDef) -> dict[str, ast.expr]:
    found = {}
    for each in node.body:
        match each:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                found[name] = value
    return found


@cache
def _load_plugin(entry: Entry, files: tuple[tuple[Path, bytes], ...]) -> Any:
    """Run a plugin's file and return its class. It is loaded anew if any of `files`, its sources, change."""
    kind, (path, source) = entry.kind, files[0]
    spec = importlib.util.spec_from_file_location(f"study_plugin_{kind.variable}_{path.stem}", path)
    assert spec
    reads.watch(file for file, _ in files)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        with _importing_from(path.parent, [helper.stem for helper, _ in files[1:]]):
            exec(compile(source, path, "exec"), vars(module))
    except Exception as error:
        cause = blame(error) or f"{entry.path}: {type(error).__name__}: {error}"
        raise StudyError(f"{cause}, so it cannot be imported.") from error
    found = getattr(module, kind.variable, None)
    if found is None:
        raise StudyError(f"{entry.path}: must end with a line such as `{kind.variable} = MyClass`.")
    bases = [f"{base.__module__}.{base.__name__}" for base in getattr(found, "__mro__", ())]
    if kind.base not in bases:
        other = next((f" End it with `{each.variable} = ...`." for each in KINDS if each.base in bases), "")
        raise StudyError(f"{entry.path}: its {kind.variable} must be a subclass of {kind.base}.{other}")
    _declare_for(found, kind, found.__mro__[: bases.index(kind.base)])
    return found


def _declare_for(plugin: type, kind: Kind, classes: Iterable[type]) -> None:
    """Set the facts that a plugin states by defining a method, in its own `classes`.

    The manual asks a plugin for the method alone. The rest of the program reads only the declared facts.
    """
    for fact, method in _STATED_BY_A_METHOD.get(kind, {}).items():
        nearest = next((vars(each) for each in classes if vars(each).keys() & {fact, method}), None)
        if nearest and fact not in nearest:
            setattr(plugin, fact, True)


@contextlib.contextmanager
def _importing_from(folder: Path, helpers: list[str]) -> Iterator[None]:
    """Let a plugin import from its folder and, only for now, from the workspace.

    W&B would take the workspace's sweeps/ for a package.
    """
    for name in helpers:  # another folder's helper may have the same name
        sys.modules.pop(name, None)
    sys.path[:] = [entry for entry in sys.path if Path(entry).parent.name != PLUGINS.name]
    sys.path += [str(folder), str(Path.cwd())]
    importlib.invalidate_caches()
    try:
        yield
    finally:
        del sys.path[-1 - sys.path[::-1].index(str(Path.cwd()))]


@cache
def _settings_class(component: Any, base: Any) -> type:
    """A frozen dataclass from the attributes of `component.Settings`, whether or not it is one itself."""
    fields = {}
    for owner in reversed(getattr(component, "Settings", object).__mro__):
        types = vars(owner).get("__annotations__", {})
        for name, value in ({**vars(owner), **vars(owner).get("__dataclass_fields__", {})}).items():
            if not name.startswith("_") and not callable(value):
                is_field = isinstance(value, dataclasses.Field)
                field = fields[name] = copy.copy(value) if is_field else dataclasses.field(default=value)
                if types.get(name) in (float, "float") and isinstance(field.default, int):
                    field.default = float(field.default)
        for name in types.keys() | fields.keys():
            default = fields[name].default if name in fields else None
            if type(default) not in (bool, int, float, str, tuple) or name in ("version", "code"):
                raise StudyError(
                    f"{component.__name__}.Settings.{name}: a setting needs a default that is a bool, an "
                    "int, a float, a str or a tuple, and a name other than `version` and `code`."
                )
    listed = [(name, type(field.default), field) for name, field in fields.items()]
    return dataclasses.make_dataclass("Settings", listed, bases=(base,) if base else (), frozen=True)
