"""Copy finished files from the cache to their public names.

A stamp named by their key is written last and lists them. So the files follow the config even when
a setting returns to an earlier value, and files that a study no longer makes are removed.
"""

import shutil
from pathlib import Path

from faceparity.store.atomic import atomic
from faceparity.store.job import Job


def run(job: Job) -> None:
    stamp, copies = job.outputs["stamp"], job.settings["copies"]
    for earlier in stamp.parent.glob("*.stamp"):
        listed = earlier.read_text(encoding="utf-8").splitlines()
        earlier.unlink()
        for name in listed:
            Path(job.settings["folder"], name).unlink(missing_ok=True)
    for name, source in copies.items():
        with atomic(Path(job.settings["folder"], name)) as scratch:
            shutil.copyfile(source, scratch)
    with atomic(stamp) as scratch:
        scratch.write_text("\n".join(copies), encoding="utf-8")
