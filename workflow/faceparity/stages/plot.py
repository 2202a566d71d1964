"""One figure as PDF and PNG, and as a block for the page."""

from faceparity.report.page import picture
from faceparity.report.style import as_png, notice, save_figure
from faceparity.report.titles import read_caption
from faceparity.store.atomic import atomic_folder
from faceparity.store.job import Job


def run(job: Job) -> None:
    settings = job.settings
    figure = notice(settings["lacks"]) if "lacks" in settings else job.plugin()(job)
    if settings.get("synthetic") and "lacks" not in settings:
        figure.suptitle(
            f"{title} (synthetic)" if (title := figure.get_suptitle()) else "Synthetic data"
        )
    with atomic_folder(job.outputs["folder"]) as folder:
        save_figure(figure, folder / settings["name"])
        block = picture(as_png(figure), *read_caption(settings["paper"], settings["name"]))
        (folder / "figure.html").write_text(block, encoding="utf-8")
