"""Has a function or a language model label a run's texts, with the default model as the student of each round."""

from lightning_swem.core.notices import without_notices
from lightning_swem.core.options import class_names
from lightning_swem.data.corpus import Corpus
from lightning_swem.data.splits import Split
from lightning_swem.distillation.budget import spend_budget
from lightning_swem.distillation.chat import ChatTeacher
from lightning_swem.distillation.paid import as_paid_teacher
from lightning_swem.distillation.pseudo_labels import Splits
from lightning_swem.inference.predictor import Predictor, for_rendered
from lightning_swem.runs.loop import LoopFit
from lightning_swem.runs.settings import Settings
from lightning_swem.tasks import CLASSIFICATION, chosen_task

_STUDENT_EPOCHS = 3  # it only has to rank the texts


def ask_within_budget(settings: Settings, splits: Splits) -> tuple[Splits, str]:
    """Return the labelled splits, and a sentence on what they cost."""
    classes = class_names(settings.classes)
    own = next((split for split in splits.values() if split.labels), None)
    task = own.task if own else chosen_task(settings.task, settings.label_separator)
    teacher = settings.teacher
    if settings.teacher_url:
        if own and own.task.has_classes:
            classes = classes or own.classes()
        teacher = ChatTeacher(
            str(teacher),
            settings.teacher_url,
            classes,
            settings.instructions,
            task=(task or CLASSIFICATION).name,
            concurrency=settings.concurrency,
        )
    if isinstance(teacher, ChatTeacher):
        classes = teacher.classes
        task = teacher.task
    teacher = as_paid_teacher(teacher, classes)
    try:
        splits = spend_budget(splits, teacher, classes, task, settings.budget, _fit_student)
    except BaseException as error:
        error.add_note(teacher.usage)
        raise
    return splits, teacher.usage


@without_notices()
def _fit_student(rows: Split) -> Predictor:
    """It follows none of the run's settings, so that changing one costs no new answers."""
    settings = Settings(epochs=_STUDENT_EPOCHS, validation_fraction=0, trainer={"accelerator": "cpu"})
    state = LoopFit(settings, Corpus({"train": rows}, 0), None).run().state
    return for_rendered(Predictor(state.to_artifact(state.report())))
