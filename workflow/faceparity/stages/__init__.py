"""One typed function per rule, in a module of the rule's name: read, call the library, write.

`faceparity stage NAME` turns the function's parameters into flags. `settings` arrives as JSON, and
a stage that takes `device` is given a GPU of its own where there is one.
"""

from pathlib import Path
from typing import Annotated

Output = Annotated[Path, "output"]
"""A result, which gets a record of what made it."""
CheckedOutput = Annotated[Path, "output", "checksums"]
"""A result whose format has no checksum, so that its record holds one."""
