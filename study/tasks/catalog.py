"""From a task's name to the task, and to the sources of its splits."""

from study import registry
from study.config.fields import spelling
from study.config.finetune import TaskSettings
from study.config.schema import Config
from study.errors import StudyError, suggestion
from study.tasks.base import Task
from study.tasks.classification import Classification
from study.tasks.sources import Source, existing, find_named


def get_task(config: Config, name: str) -> Task:
    """A built-in task, a plugin, or a classification task that exists only as `tasks.NAME` settings."""
    name = task_name(config, name)
    kind = registry.load("tasks", name) if name in registry.names("tasks") else Classification
    if not (isinstance(kind, type) and issubclass(kind, Task)):
        raise StudyError(f"plugins/tasks: the TASK of '{name}' must be a subclass of study.tasks.base.Task.")
    return kind(name, config.tasks.get(name, TaskSettings()))


def task_name(config: Config, given: str) -> str:
    """`SST-2` and `rotten_tomatoes` as the settings spell them."""
    known: dict[str, str] = {}
    for name in [*registry.names("tasks"), *config.tasks]:
        if (usual := known.setdefault(_squeezed(name), name)) != name:
            raise StudyError(f"tasks.{name}: write this task's name as '{usual}'.")
    if _squeezed(given) in known:
        return known[_squeezed(given)]
    raise StudyError(
        f"'{given}' is not among the tasks: {', '.join(known.values())}.{suggestion(given, known.values())} "
        f"A classification task of your own needs tasks.{spelling(given)}.train."
    )


def _squeezed(name: str) -> str:
    return spelling(name).replace("-", "")


def locate(config: Config, task: Task, split: str) -> Source | None:
    """The task's own setting, else its file under `finetune.data`, else its default."""
    setting = f"tasks.{task.name}.{split}"
    if given := getattr(task.settings, split):
        return existing(given, setting)
    if config.finetune.data and task.files:
        return _in_data_folder(config.finetune.data, task, split)
    source = task.default_source(split)
    if source is None and split == "train":
        raise StudyError(f"{setting} is not set: the task '{task.name}' needs a training file.")
    return source


def _in_data_folder(given: str, task: Task, split: str) -> Source:
    data = existing(given, "finetune.data")
    folder = find_named(data, [task.name, *task.folders]) if data.is_dir() else None
    found = find_named(folder, task.files[split]) if folder and folder.is_dir() else None
    if found is None:
        raise StudyError(
            f"finetune.data: there is no {(folder or data / task.name) / task.files[split][0]}.* for "
            f"the task '{task.name}'. Put the file there, or set tasks.{task.name}.{split}."
        )
    return found
