"""A template: a named choice of image, limits and policy."""

import os
from pathlib import Path
from typing import Any, Final

import msgspec

from sandtrail.home.layout import Home
from sandtrail.home.settings_file import SettingsFile, suggestion
from sandtrail.model.errors import NotFoundError
from sandtrail.options.images.names import SCHEME, is_a_path
from sandtrail.options.policy import Limits

VERSION: Final = 1
DEFAULT: Final = "default"
MAX_WARM: Final = 100


class Template(msgspec.Struct):
    version: int = VERSION
    backend: str | None = None
    image: str | None = None
    policy: str | None = None
    limits: Limits = msgspec.field(default_factory=Limits)
    warm: int = 0
    warm_kernel: bool = True

    def filled_in(self, given: dict[str, Any]) -> dict[str, Any]:
        """The given options, with the template's where the caller gave none."""
        own = {"backend": self.backend, "image": self.image, "policy": self.policy}
        own |= msgspec.structs.asdict(self.limits)
        return given | {k: v for k, v in own.items() if v is not None and given.get(k) is None}


def template_files(home: Home) -> dict[str, Path]:
    return {path.stem.lower(): path for path in sorted(home.templates.glob("*.[tT][oO][mM][lL]"))}


def load_template(name: str, home: Home) -> Template:
    """The paths of its image and policy are relative to its own folder."""
    known = template_files(home)
    if not (path := known.get(name.lower())):
        if name.lower() == DEFAULT:
            return Template()
        raise NotFoundError(
            f"no template is called {name!r}; {suggestion(name, [*{DEFAULT, *known}])}"
        )
    file = SettingsFile(path)
    template = file.convert(file.table, Template, VERSION)
    if not 0 <= template.warm <= MAX_WARM:
        raise file.error("warm", f"warm takes a number from 0 to {MAX_WARM}")
    if template.policy:
        template.policy = os.path.join(path.parent, os.path.expanduser(template.policy))
    if template.image and is_a_path(template.image, path.parent):
        template.image = os.path.join(path.parent, os.path.expanduser(template.image))
    elif template.image:  # so that no file in the working directory takes its place
        template.image = SCHEME + template.image.removeprefix(SCHEME)
    return template
